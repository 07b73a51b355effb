/* The pools in which an allocator keeps memory, and what it would give back if it were asked. */
#pragma once

#include "attach/base/range.h"

struct heap_arena {
	uint64_t address;
	struct range spare;   /* free memory outside the regions, not yet cut into blocks */
	range_vec returnable; /* the pages that trimming would drop, resident or not; sorted */
};

/* A region's `arena` is an index into this. */
typedef VEC(struct heap_arena) heap_arena_vec;
