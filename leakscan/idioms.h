#pragma once

#include "leakscan/mark.h"

/*
 * Finds the interior pointers to unmarked blocks that programs make on purpose, and turns them
 * into LINK_IDIOM. Returns whether there were any.
 */
bool idioms_recognise(const struct marker *marker, const struct plumber_target *target);
