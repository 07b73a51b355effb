/*
 * A cell that has been reached but not looked into is marked pending, so the verdicts are the
 * work list, and no graph can overflow it. While few cells are pending they are also kept in a
 * queue. Once that is full, workers sweep the verdicts instead: that takes the cells in order,
 * which makes all reads sequential but the one of each link's target.
 *
 * Workers race on the verdicts with plain stores. The worst that can come of it is a cell made
 * pending once more, and looked into twice.
 */
#include "leakscan/mark.h"

#include "attach/base/workers.h"

#define SMALLEST_QUEUE 1024
/* A sweep is worth its cost if one cell in this many is pending. */
#define SWEEP_DENSITY 256
#define CELLS_PER_TASK 65536
#define BATCH 128

static inline uint8_t verdict_of(const uint8_t *verdicts, uint32_t cell)
{
	return __atomic_load_n(&verdicts[cell], __ATOMIC_RELAXED);
}

static inline void set_verdict(uint8_t *verdicts, uint32_t cell, enum verdict verdict)
{
	uint8_t *const place = &verdicts[cell];

	__atomic_store_n(place, (uint8_t)verdict, __ATOMIC_RELAXED);
}

struct plumber_error *marker_init(struct marker *marker, struct plumber_scan *scan)
{
	const uint32_t count = scan->heap.cells.count;

	*marker = (struct marker){ .graph = &scan->graph,
				   .verdicts = scan->heap.cells.kinds,
				   .workers = scan->options.public.jobs,
				   .follow_foreign =
					   scan->options.public.roots & PLUMBER_ROOT_MAPPING,
				   .queue_size = SMALLEST_QUEUE };
	while (marker->queue_size < count / SWEEP_DENSITY)
		marker->queue_size *= 2;
	TRY(reserve_whole(&marker->hesitant_memory, &scan->budget, bitmap_words(count) * WORD));
	TRY(reserve_whole(&marker->queue_memory, &scan->budget,
			  marker->queue_size * sizeof(uint32_t)));
	marker->hesitant = marker->hesitant_memory.base;
	marker->queue = marker->queue_memory.base;
	return NULL;
}

void marker_free(struct marker *marker)
{
	reserve_free(&marker->hesitant_memory);
	reserve_free(&marker->queue_memory);
}

static inline bool follows(const struct marker *marker, struct link link)
{
	return link_is_to_cell(link) && link_kind(link) <= marker->most_doubtful;
}

/* A word of this bitmap is within one task, so only one worker writes it. */
static inline void hesitate_if_doubtful(struct marker *marker, uint32_t cell, struct link link)
{
	if (link_is_to_cell(link))
		bitmap_set(marker->hesitant, cell);
}

static uint64_t make_pending(uint8_t *verdicts, const uint32_t *cells, size_t count)
{
	uint64_t made = 0;

	for (size_t i = 0; i < count; i++) {
		if (is_unmarked(verdict_of(verdicts, cells[i]))) {
			set_verdict(verdicts, cells[i], VERDICT_PENDING);
			made++;
		}
	}
	return made;
}

/* Takes the next pending cells, and starts fetching their links. Returns how many. */
static size_t take_pending(struct marker *marker, uint32_t *next, uint32_t end, uint32_t *cells)
{
	uint8_t *const verdicts = marker->verdicts;
	size_t count = 0;

	for (const uint8_t *at;
	     count < BATCH && (at = memchr(verdicts + *next, VERDICT_PENDING, end - *next));) {
		const uint32_t cell = (uint32_t)(at - verdicts);

		set_verdict(verdicts, cell, marker->verdict);
		__builtin_prefetch(links_of_cell(marker->graph, cell).first);
		cells[count++] = cell;
		*next = cell + 1;
	}
	return count;
}

static uint64_t look_into(struct marker *marker, const uint32_t *cells, size_t count)
{
	uint32_t targets[2 * BATCH];
	size_t batched = 0;
	uint64_t made = 0;

	for (size_t i = 0; i < count; i++) {
		const struct links links = links_of_cell(marker->graph, cells[i]);

		for (const struct link *link = links.first; link < links.end; link++) {
			if (!follows(marker, *link)) {
				hesitate_if_doubtful(marker, cells[i], *link);
				continue;
			}
			targets[batched++] = link_cell(*link);
			__builtin_prefetch(&marker->verdicts[link_cell(*link)]);
			if (batched == ARRAY_SIZE(targets)) {
				made += make_pending(marker->verdicts, targets, batched);
				batched = 0;
			}
		}
	}
	return made + make_pending(marker->verdicts, targets, batched);
}

static void sweep_cells(void *context, size_t task, unsigned worker)
{
	struct marker *marker = context;
	const uint32_t end =
		(uint32_t)min_u64((task + 1) * CELLS_PER_TASK, marker->graph->cells->count);
	uint32_t next = (uint32_t)(task * CELLS_PER_TASK), cells[BATCH];
	uint64_t made = 0;

	for (size_t count; (count = take_pending(marker, &next, end, cells));)
		made += look_into(marker, cells, count);
	marker->newly_pending += made;
}

/* Returns how many cells it left pending, roughly. */
static uint64_t sweep(struct marker *marker)
{
	const size_t tasks = (marker->graph->cells->count + CELLS_PER_TASK - 1) / CELLS_PER_TASK;

	marker->newly_pending = 0;
	workers_run(marker->workers, tasks, sweep_cells, marker);
	return marker->newly_pending;
}

/* Marks all that `first` leads to. False if the queue filled up, and cells were left pending. */
static bool spread_from(struct marker *marker, uint32_t first)
{
	const struct graph *graph = marker->graph;
	const uint32_t wrap = marker->queue_size - 1;
	uint32_t head = 0, tail = 0;

	marker->queue[tail++] = first;
	while (head != tail) {
		const uint32_t cell = marker->queue[head++ & wrap];
		const struct links links = links_of_cell(graph, cell);

		if (tail - head > 8)
			__builtin_prefetch(
				links_of_cell(graph, marker->queue[(head + 8) & wrap]).first);
		for (const struct link *link = links.first; link < links.end; link++) {
			if (!follows(marker, *link)) {
				hesitate_if_doubtful(marker, cell, *link);
			} else if (is_unmarked(marker->verdicts[link_cell(*link)])) {
				if (tail - head == marker->queue_size)
					return false;
				marker->verdicts[link_cell(*link)] = VERDICT_PENDING;
				marker->queue[tail++ & wrap] = link_cell(*link);
				graph_prefetch_cell(graph, link_cell(*link));
			}
		}
		marker->verdicts[cell] = (uint8_t)marker->verdict;
	}
	return true;
}

static bool spread_by_queue(struct marker *marker)
{
	const uint8_t *end = marker->verdicts + marker->graph->cells->count;

	for (const uint8_t *at = marker->verdicts;
	     (at = memchr(at, VERDICT_PENDING, (size_t)(end - at)));)
		if (!spread_from(marker, (uint32_t)(at - marker->verdicts)))
			return false;
	return true;
}

static void seed(void *context, struct links links)
{
	struct marker *marker = context;

	for (const struct link *link = links.first; link < links.end; link++) {
		if (follows(marker, *link) && is_unmarked(marker->verdicts[link_cell(*link)])) {
			marker->verdicts[link_cell(*link)] = VERDICT_PENDING;
			marker->newly_pending++;
		}
	}
}

void marker_visit_frontier(const struct marker *marker, links_fn *visit, void *context)
{
	const struct graph *graph = marker->graph;
	const uint8_t *end = marker->verdicts + graph->cells->count;

	vec_for_each(span, &graph->spans)
		if (span_is_root(span))
			visit(context, links_of_span(graph, span));
	vec_for_each(root, &graph->loose_roots)
		visit(context, (struct links){ &root->link, &root->link + 1 });
	for (const uint8_t *at = marker->verdicts;
	     marker->follow_foreign && (at = memchr(at, CELL_FOREIGN, (size_t)(end - at))); at++)
		visit(context, links_of_cell(graph, (uint32_t)(at - marker->verdicts)));

	for (size_t word = 0; word < bitmap_words(graph->cells->count); word++)
		for (uint64_t bits = marker->hesitant[word]; bits; bits &= bits - 1)
			visit(context,
			      links_of_cell(graph, (uint32_t)(word * 64 + lowest_bit(bits))));
}

void mark_pass(struct marker *marker, enum link_kind most_doubtful, enum verdict verdict)
{
	marker->most_doubtful = most_doubtful;
	marker->verdict = verdict;
	marker->newly_pending = 0;
	marker_visit_frontier(marker, seed, marker);

	bool many = marker->newly_pending > marker->queue_size;
	while (many || !spread_by_queue(marker))
		many = sweep(marker) > marker->queue_size;
}
