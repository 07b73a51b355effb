/* glibc's malloc, read without symbols. */
#include "heapwalk/glibc/glibc.h"

#include "attach/base/units.h"

bool read_header(const struct glibc *glibc, uint64_t chunk, struct chunk_header *header)
{
	return target_read_all(glibc->target, chunk, header, sizeof(*header));
}

struct plumber_error *report_damage(struct glibc *glibc, struct damage damage)
{
	glibc->saw_inconsistency = true;
	return glibc->unsettled || glibc->partial ? NULL : damage_add(&glibc->heap->damage, damage);
}

struct plumber_error *report_unaccounted(struct glibc *glibc, const char *what, uint64_t expected,
					 uint64_t found)
{
	glibc->partial = true;
	return warning_add(
		glibc->heap->warnings, "heap_unaccounted", IMPACT_INCOMPLETE,
		expected > found ? expected - found : found - expected,
		"glibc counts %s in %s, but %s were found, so some blocks were not checked",
		size_text(expected).text, what, size_text(found).text);
}

static void glibc_free(void *state)
{
	struct glibc *glibc = state;

	vec_free(&glibc->arenas);
	vec_free(&glibc->tops);
	vec_free(&glibc->tcaches);
	vec_free(&glibc->tcached);
	vec_free(&glibc->cut_at);
	vec_free(&glibc->in_flight);
	vec_free(&glibc->bins.nodes);
	fastbins_free(&glibc->fast_links);
	free(glibc->recent_pages);
	free(glibc);
}

/* malloc's code is found through the arena's address, so that should be right before the hold. */
static struct plumber_error *confirm_layout(struct glibc *glibc)
{
	struct plumber_target *target = glibc->target;
	struct workload unused;

	for (int tries = 0; tries < 3 && glibc->provisional && !glibc->dormant && target->ops->hold;
	     tries++) {
		TRY(target->ops->measure(target, &unused)); /* which lists the mappings afresh */
		locate_again(glibc);
	}
	return NULL;
}

static struct plumber_error *detect(struct heap *heap, void **state)
{
	AUTO_FREE struct glibc *glibc = malloc(sizeof(*glibc));

	if (!glibc)
		return error_no_memory();
	*glibc = (struct glibc){ .heap = heap, .target = heap->target };
	TRY(locate_main_arena(glibc));
	if (!glibc->layout)
		return NULL;
	TRY(confirm_layout(glibc));
	TRY(busy_find_code(glibc));
	*state = TAKE(glibc);
	return NULL;
}

static bool is_dormant(const void *state)
{
	return ((const struct glibc *)state)->dormant;
}

static bool is_busy(const void *state, const struct thread *thread, unsigned round)
{
	return busy_thread(state, thread, round);
}

/* Regions that overlap can come only from a forged or badly damaged heap. */
static struct plumber_error *order_regions(struct glibc *glibc)
{
	struct cells *cells = &glibc->heap->cells;

	vec_sort(&cells->regions, compare_keys);
	for (size_t i = 1; i < cells->regions.count; i++)
		if (region_with_header(&cells->regions.items[i]).start <
		    cells->regions.items[i - 1].range.end)
			return error_new(
				ERROR_UNKNOWN_LAYOUT,
				"glibc's heaps overlap, so its bookkeeping is destroyed or "
				"of an unknown layout; no block can be trusted");
	return NULL;
}

static struct plumber_error *survey(void *state, const stack_vec *stacks)
{
	struct glibc *glibc = state;

	glibc->recent_pages = calloc(RECENT_PAGES, sizeof(*glibc->recent_pages));
	if (!glibc->recent_pages)
		return error_no_memory();
	if (glibc->provisional)
		locate_again(glibc);
	glibc->partial = glibc->target->content.lost.count;
	TRY(busy_survey(glibc));
	TRY(arenas_survey(glibc));
	TRY(unlisted_survey(glibc));
	TRY(order_regions(glibc));
	TRY(tcaches_survey(glibc, stacks));
	return fastbins_begin(glibc);
}

static struct plumber_error *warn_if_busy(struct glibc *glibc)
{
	warning_vec *warnings = glibc->heap->warnings;

	/* After a crash on damage, heap_damaged says all that this would. */
	if (!glibc->in_flight.count || glibc->heap->damage.count)
		return NULL;

	const uint64_t bytes = heap_bytes_in_doubt(glibc->heap);
	if (glibc->unsettled && glibc->saw_inconsistency)
		return warning_add(warnings, "heap_busy", IMPACT_INCOMPLETE, bytes,
				   "a thread was stopped inside malloc with the heap half updated, "
				   "and %s could not be judged; scan again",
				   size_text(bytes).text);
	return warning_add(
		warnings, "heap_busy", IMPACT_NONE, bytes,
		"a thread seems to have been stopped inside malloc, so the blocks that it "
		"may have had in hand count as MAYBE_LEAKED at worst");
}

static struct plumber_error *finish(void *state)
{
	struct glibc *glibc = state;

	TRY(tcaches_apply(glibc));
	TRY(fastbins_apply(glibc));
	TRY(bins_verify(glibc));
	busy_doubt_in_flight(glibc);
	fastbins_free(&glibc->fast_links);
	return warn_if_busy(glibc);
}

const struct allocator glibc_allocator = {
	.name = "glibc",
	.detect = detect,
	.is_dormant = is_dormant,
	.is_busy = is_busy,
	.survey = survey,
	.begin_region = walk_begin,
	.walk = walk_window,
	.end_region = walk_end,
	.finish = finish,
	.list_arenas = trim_list_arenas,
	.free = glibc_free,
};
