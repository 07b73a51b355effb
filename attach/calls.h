/* Telling a return address from other addresses in code. */
#pragma once

#include "attach/base/basics.h"

#define LONGEST_CALL 7

/* Whether the LONGEST_CALL bytes before `end` may end with a call instruction. */
bool ends_with_call(const uint8_t *end);
