#pragma once

#include "leakscan/mark.h"

/*
 * What lies below a stack pointer is dead, unless the thread is running on a coroutine or signal
 * stack that it carved out of its own. Makes those spans roots where that may be so and would
 * matter. Returns whether it did.
 */
bool below_stack_revive(struct plumber_scan *scan, const struct marker *marker);
