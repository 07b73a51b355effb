/* Allocators that plumber can name but not read. Their programs must never get "0 leaks". */
#pragma once

#include "attach/target.h"

/*
 * Refuses a target whose malloc is one of them, and warns of one that merely runs alongside.
 * `ours_in_use` says whether an allocator that plumber does read has handed out any block.
 */
struct plumber_error *rivals_check(struct plumber_target *target, bool ours_in_use,
				   warning_vec *warnings);
