/*
 * What an allocator supplies. Nothing above this folder knows any of its layouts.
 *
 * The calls come in this order, from one thread at a time:
 *
 *     detect                                  while the target runs
 *     is_busy, survey                         held
 *     begin_region, walk..., end_region       held; for each region, in address order
 *     finish, list_arenas                     released: what it reads must decide nothing
 *
 * What it finds wrong with the heap is a warning or damage. An error ends the scan.
 */
#pragma once

#include "heapwalk/heap.h"

struct allocator {
	const char *name;
	/* Leaves *state NULL if this allocator is not in the process. */
	struct plumber_error *(*detect)(struct heap *heap, void **state);
	/* Whether it has yet to hand out its first block. */
	bool (*is_dormant)(const void *state);
	/* Whether a thread is in mid-operation, after it has been let run on `round` times. */
	bool (*is_busy)(const void *state, const struct thread *thread, unsigned round);
	/* Adds its regions to heap->cells in order, and all its memory to heap->owned. */
	struct plumber_error *(*survey)(void *state, const stack_vec *stacks);
	/* Between them, these three add the region's cells, the first of them at its start. */
	void (*begin_region)(void *state, const struct region *region);
	struct plumber_error *(*walk)(void *state, const struct region *region,
				      const struct window *window);
	struct plumber_error *(*end_region)(void *state, const struct region *region);
	/* Marks its cached blocks free and its own internal. Lookups in the table work by now. */
	struct plumber_error *(*finish)(void *state);
	/* Appends its arenas, from what it has already read. */
	struct plumber_error *(*list_arenas)(const void *state, heap_arena_vec *arenas);
	void (*free)(void *state);
};

extern const struct allocator glibc_allocator;
