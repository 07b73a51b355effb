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

#include <emmintrin.h>

#include "attach/base/workers.h"

#define SMALLEST_QUEUE 1024
/* A sweep is worth its cost if one cell in this many is pending. */
#define SWEEP_DENSITY 256
#define CELLS_PER_TASK 65536
#define BATCH 256
#define LINKS_AT_ONCE 4
/* How far down the queue links are fetched. */
#define LOOKAHEAD 8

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

	*marker =
		(struct marker){ .graph = &scan->graph,
				 .verdicts = scan->heap.cells.kinds,
				 .workers = scan->options.public.jobs,
				 .follow_foreign =
					 scan->options.public.roots & PLUMBER_ROOT_MAPPING,
				 .queue_size = SMALLEST_QUEUE,
				 .shortcuts = { .graph = &scan->graph,
						.budget = &scan->budget,
						.workers = scan->options.public.jobs,
						.verdicts = 1U << CELL_USED | 1U << CELL_UNSURE } };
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
	shortcuts_free(&marker->shortcuts);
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

/*
 * A sweep works in batches, one step at a time, so that the misses of each step overlap. What
 * cannot be predicted goes into a count and not into a branch.
 */
struct batch {
	size_t count;
	uint32_t links[BATCH + LINKS_AT_ONCE];
	uint32_t cells[BATCH + LINKS_AT_ONCE]; /* that hold them */
};

static uint64_t make_pending(uint8_t *verdicts, uint32_t *cells, size_t count)
{
	size_t made = 0;

	for (size_t i = 0; i < count; i++) {
		cells[made] = cells[i];
		made += is_unmarked(verdict_of(verdicts, cells[i]));
	}
	for (size_t i = 0; i < made; i++)
		set_verdict(verdicts, cells[i], VERDICT_PENDING);
	return made;
}

/* Empties the batch, and returns how many cells that made pending. */
static uint64_t follow_batch(struct marker *marker, struct batch *batch)
{
	const struct link *links = marker->graph->links;
	uint32_t targets[ARRAY_SIZE(batch->links)];
	size_t count = 0;

	for (size_t i = 0; i < batch->count; i++) {
		const struct link link = links[batch->links[i]];

		if (follows(marker, link)) {
			targets[count++] = link_cell(link);
			__builtin_prefetch(&marker->verdicts[link_cell(link)]);
		} else {
			hesitate_if_doubtful(marker, batch->cells[i], link);
		}
	}
	batch->count = 0;
	return make_pending(marker->verdicts, targets, count);
}

static inline uint64_t look_into(struct marker *marker, struct batch *batch, uint32_t cell)
{
	const struct graph *graph = marker->graph;
	struct link_indexes links = first_links_get(&graph->first_links, cell);
	uint64_t made = 0;

	__builtin_prefetch(graph->links + links.first);
	__builtin_prefetch((const char *)(graph->links + links.end) - 1);
	do {
		const uint32_t taken = (uint32_t)min_u64(links.end - links.first, LINKS_AT_ONCE);

		for (uint32_t i = 0; i < LINKS_AT_ONCE; i++) {
			(batch->links + batch->count)[i] = links.first + i;
			(batch->cells + batch->count)[i] = cell;
		}
		links.first += taken;
		batch->count += taken;
		if (batch->count >= BATCH)
			made += follow_batch(marker, batch);
	} while (links.first < links.end);
	return made;
}

/* A bit for each of up to 64 cells that is pending. */
static inline uint64_t find_pending(const uint8_t *verdicts, uint32_t count)
{
	uint64_t bits = 0;
	uint32_t i = 0;

	for (; i + sizeof(__m128i) <= count; i += sizeof(__m128i)) {
		const __m128i same = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(verdicts + i)),
						    _mm_set1_epi8(VERDICT_PENDING));

		bits |= (uint64_t)_mm_movemask_epi8(same) << i;
	}
	for (; i < count; i++)
		bits |= (uint64_t)(verdict_of(verdicts, i) == VERDICT_PENDING) << i;
	return bits;
}

static void sweep_cells(void *context, size_t task, unsigned worker)
{
	struct marker *marker = context;
	uint8_t *const verdicts = marker->verdicts;
	const uint32_t end =
		(uint32_t)min_u64((task + 1) * CELLS_PER_TASK, marker->graph->cells->count);
	struct batch batch = { 0 };
	uint64_t made = 0;

	for (uint32_t first = (uint32_t)(task * CELLS_PER_TASK); first < end; first += 64) {
		uint64_t bits = end - first >= 64 ? find_pending(verdicts + first, 64)
						  : find_pending(verdicts + first, end - first);

		for (; bits; bits &= bits - 1) {
			set_verdict(verdicts, first + lowest_bit(bits), marker->verdict);
			made += look_into(marker, &batch, first + lowest_bit(bits));
		}
	}
	marker->newly_pending += made + follow_batch(marker, &batch);
}

/* Returns how many cells it left pending, roughly. */
static uint64_t sweep(struct marker *marker)
{
	const size_t tasks = (marker->graph->cells->count + CELLS_PER_TASK - 1) / CELLS_PER_TASK;

	marker->newly_pending = 0;
	workers_run(marker->workers, tasks, sweep_cells, marker);
	return marker->newly_pending;
}

/* The pending cells that are next. Its ends wrap around. */
struct queue {
	uint32_t *cells;
	uint32_t head, tail, size;
};

static inline uint32_t *queue_at(const struct queue *queue, uint32_t position)
{
	return &queue->cells[position & (queue->size - 1)];
}

/* False if there was no room for it. */
static inline bool reach(const struct marker *marker, struct queue *queue, uint32_t cell)
{
	if (!is_unmarked(marker->verdicts[cell]))
		return true;
	if (queue->tail - queue->head == queue->size)
		return false;
	marker->verdicts[cell] = VERDICT_PENDING;
	*queue_at(queue, queue->tail++) = cell;
	graph_prefetch_cell(marker->graph, cell);
	return true;
}

static inline void take_shortcuts(struct marker *marker, struct queue *queue, uint32_t cell)
{
	const struct anchor *anchor =
		shortcuts_from(&marker->shortcuts, cell, queue->tail - queue->head);

	for (size_t i = 0; anchor && i < SHORTCUTS_PER_ANCHOR; i++)
		reach(marker, queue, anchor->to[i]);
}

/* Fetches the links of a cell far down the queue, and where the first of a nearer one lead. */
PREFETCHES static inline void fetch_ahead(const struct marker *marker, const struct queue *queue)
{
	const uint32_t length = queue->tail - queue->head;

	if (length > 2 * LOOKAHEAD)
		__builtin_prefetch(
			links_of_cell(marker->graph, *queue_at(queue, queue->head + 2 * LOOKAHEAD))
				.first);
	if (length <= LOOKAHEAD)
		return;

	const struct links links =
		links_of_cell(marker->graph, *queue_at(queue, queue->head + LOOKAHEAD));
	for (const struct link *link = links.first; link < links.end && link < links.first + 2;
	     link++)
		if (link_is_to_cell(*link))
			__builtin_prefetch(&marker->verdicts[link_cell(*link)]);
}

/* Marks all that the queue leads to. False if it filled up, and cells were left pending. */
static bool drain(struct marker *marker, struct queue queue)
{
	const struct graph *graph = marker->graph;

	while (queue.head != queue.tail) {
		const uint32_t cell = *queue_at(&queue, queue.head++);
		const struct links links = links_of_cell(graph, cell);

		fetch_ahead(marker, &queue);
		take_shortcuts(marker, &queue, cell);
		for (const struct link *link = links.first; link < links.end; link++) {
			if (!follows(marker, *link))
				hesitate_if_doubtful(marker, cell, *link);
			else if (!reach(marker, &queue, link_cell(*link)))
				return false;
		}
		marker->verdicts[cell] = (uint8_t)marker->verdict;
	}
	return true;
}

/* Starts from a batch of cells at a time, so that the misses of separate lists overlap. */
static bool spread_by_queue(struct marker *marker)
{
	const uint8_t *at = marker->verdicts, *end = at + marker->graph->cells->count;

	while (at) {
		struct queue queue = { .cells = marker->queue, .size = marker->queue_size };

		while (queue.tail < BATCH && (at = memchr(at, VERDICT_PENDING, (size_t)(end - at))))
			queue.cells[queue.tail++] = (uint32_t)(at++ - marker->verdicts);
		if (!drain(marker, queue))
			return false;
	}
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
	marker->shortcuts.link_kinds = (2U << most_doubtful) - 1;
	marker->shortcuts.waits = 0;
	marker->newly_pending = 0;
	marker_visit_frontier(marker, seed, marker);

	bool many = marker->newly_pending > marker->queue_size;
	while (many || !spread_by_queue(marker))
		many = sweep(marker) > marker->queue_size;
	shortcuts_free(&marker->shortcuts);
}
