#include "heapwalk/heap.h"

#include "attach/base/units.h"
#include "heapwalk/allocator.h"
#include "heapwalk/rivals.h"

static const struct allocator *const allocators[] = { &glibc_allocator };

struct plumber_error *heap_detect(struct heap *heap)
{
	for (size_t i = 0; !heap->state && i < ARRAY_SIZE(allocators); i++) {
		heap->allocator = allocators[i];
		TRY(heap->allocator->detect(heap, &heap->state));
	}
	TRY(rivals_check(heap->target, heap->state && !heap->allocator->is_dormant(heap->state),
			 heap->warnings));
	if (heap->state)
		return NULL;
	return error_new(ERROR_UNKNOWN_ALLOCATOR,
			 "found no malloc that plumber knows: the program has an allocator of its "
			 "own (as Go's do, and those linked statically with musl), or a glibc of "
			 "unknown layout; plumber reads glibc 2.12 to 2.44");
}

const char *heap_allocator_name(const struct heap *heap)
{
	return heap->allocator->name;
}

bool heap_thread_busy(const void *context, const struct thread *thread, unsigned round)
{
	struct heap *heap = (struct heap *)context;

	heap->could_run_on = true;
	return heap->allocator->is_busy(heap->state, thread, round);
}

struct plumber_error *heap_survey(struct heap *heap, const stack_vec *stacks)
{
	TRY(heap->allocator->survey(heap->state, stacks));
	ranges_normalise(&heap->owned);
	return cells_init(&heap->cells, heap->budget);
}

static struct plumber_error *end_current_region(struct heap *heap)
{
	if (!heap->regions_begun)
		return NULL;

	struct region *region = &heap->cells.regions.items[heap->regions_begun - 1];
	TRY(cells_prepare(&heap->cells, 0));
	TRY(heap->allocator->end_region(heap->state, region));
	cells_end_region(&heap->cells, region);
	return NULL;
}

/* A region in which nothing was written has no window, but is begun and ended all the same. */
static struct plumber_error *begin_regions(struct heap *heap, size_t count)
{
	for (; heap->regions_begun < count; heap->regions_begun++) {
		struct region *region = &heap->cells.regions.items[heap->regions_begun];

		TRY(end_current_region(heap));
		TRY(cells_prepare(&heap->cells, 0));
		cells_begin_region(&heap->cells, region);
		heap->allocator->begin_region(heap->state, region);
	}
	return NULL;
}

struct plumber_error *heap_walk(struct heap *heap, size_t region, const struct window *window)
{
	TRY(begin_regions(heap, region + 1));
	TRY(cells_prepare(&heap->cells, window->size));
	return heap->allocator->walk(heap->state, &heap->cells.regions.items[region], window);
}

struct plumber_error *heap_end_walk(struct heap *heap)
{
	TRY(begin_regions(heap, heap->cells.regions.count));
	return end_current_region(heap);
}

uint64_t heap_bytes_in_doubt(const struct heap *heap)
{
	const struct cells *cells = &heap->cells;
	uint64_t bytes = 0;

	for (uint32_t number = 0; number < cells->count; number++) {
		if (cells->kinds[number] != CELL_FOREIGN && cells->kinds[number] != CELL_UNSURE)
			continue;

		const struct cell cell = cells_get(cells, number);
		bytes += cell_size(&cell);
	}
	return bytes;
}

struct plumber_error *heap_finish(struct heap *heap)
{
	TRY(cells_index(&heap->cells, heap->budget));
	TRY(heap->allocator->finish(heap->state));
	TRY(heap->allocator->list_arenas(heap->state, &heap->arenas));
	if (!heap->damage.count)
		return NULL;

	const uint64_t bytes = heap_bytes_in_doubt(heap);
	vec_sort(&heap->damage, compare_keys);
	return warning_add(heap->warnings, "heap_damaged", IMPACT_INCOMPLETE, bytes,
			   "the heap is damaged in %s%zu place%s, and %s of it could not be "
			   "judged; `plumber check` shows where",
			   heap->damage.count == DAMAGE_LIMIT ? "at least " : "",
			   heap->damage.count, plural(heap->damage.count), size_text(bytes).text);
}

void heap_free(struct heap *heap)
{
	if (heap->state)
		heap->allocator->free(TAKE(heap->state));
	cells_free(&heap->cells);
	vec_free(&heap->owned);
	vec_for_each(arena, &heap->arenas)
		vec_free(&arena->returnable);
	vec_free(&heap->arenas);
	vec_free(&heap->damage);
}
