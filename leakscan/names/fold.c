/*
 * Tarjan's algorithm finds the cycles among lost blocks, and finishes each component after all
 * that it points to. Taken backwards, then, a component that nobody has claimed is a head, and
 * every block can pass its head on along its links.
 */
#include "leakscan/names/fold.h"

#include "leakscan/names/catalog.h"

#define UNSEEN 0
#define FINISHED (UINT32_C(1) << 31) /* with where its component starts in `order` */
#define NO_HEAD UINT32_MAX
#define NOT_LOST UINT32_MAX
/* Enough of a long cycle to meet each kind of block on it. */
#define CANDIDATE_LIMIT 256
/* The search waits for memory at each step, so it fetches for this many links and calls ahead. */
#define LOOKAHEAD 4

struct call {
	uint32_t cell, next_link, discovered;
};

struct search {
	struct plumber_scan *scan;
	struct fold *fold;
	bool mixed; /* there are both certain leaks and doubtful ones */
	uint32_t *low;
	/* Finished nodes fill it from the front. Tarjan's stack grows down from the back. */
	uint32_t *order;
	uint32_t finished, stacked, discovered;
	uint64_t *exits; /* a bit for each node with a link out of its component */
	struct reserve low_memory, order_memory, exits_memory, calls;
};

static bool is_lost(uint8_t verdict)
{
	return verdict == VERDICT_LEAKED || verdict >= VERDICT_MAYBE;
}

/*
 * A link that malloc left behind joins nothing, nor does the end of a neighbour, and a certain
 * leak holds no doubtful one.
 */
static inline uint32_t node_behind(const struct search *search, uint32_t from_cell,
				   struct link link)
{
	const uint8_t *verdicts = search->scan->heap.cells.kinds;
	const uint32_t cell = link_cell(link);

	if (!link_is_to_cell(link) || link_kind(link) == LINK_HEADER ||
	    link_kind(link) == LINK_END_OF_PREVIOUS || !ranked_test(search->fold->lost, cell) ||
	    (search->mixed &&
	     (verdicts[cell] == VERDICT_LEAKED) != (verdicts[from_cell] == VERDICT_LEAKED)))
		return NOT_LOST;
	return ranked_before(search->fold->lost, cell);
}

/* Starts fetching what the next links of a call will need. */
PREFETCHES static inline void fetch_targets(const struct search *search, const struct call *call)
{
	const struct graph *graph = &search->scan->graph;
	const uint64_t end = min_u64(graph_first_link(graph, call->cell + 1),
				     (uint64_t)call->next_link + LOOKAHEAD);

	for (const struct link *link = graph->links + call->next_link; link < graph->links + end;
	     link++) {
		if (!link_is_to_cell(*link))
			continue;
		__builtin_prefetch(
			&search->low[ranked_before(search->fold->lost, link_cell(*link))]);
		__builtin_prefetch(graph->links + graph_first_link(graph, link_cell(*link)));
	}
}

/* On the way back from a deep search, all that the callers had fetched is long gone. */
PREFETCHES static inline void fetch_for_callers(const struct search *search,
						const struct call *call)
{
	const struct graph *graph = &search->scan->graph;
	const struct call *far = call - 2 * LOOKAHEAD;

	graph_prefetch_cell(graph, far->cell + 1);
	__builtin_prefetch(&graph->links[far->next_link]);
	__builtin_prefetch(&search->low[ranked_before(search->fold->lost, far->cell)]);
	fetch_targets(search, call - LOOKAHEAD);
}

static inline struct plumber_error *enter(struct search *search, size_t *depth, uint32_t node,
					  uint32_t cell)
{
	struct call *call = (struct call *)search->calls.base + (*depth)++;

	if (*depth * sizeof(*call) > search->calls.committed)
		TRY(reserve_commit(&search->calls, *depth * sizeof(*call)));
	search->low[node] = ++search->discovered;
	search->order[search->fold->count - ++search->stacked] = node;
	*call = (struct call){ cell, graph_first_link(&search->scan->graph, cell),
			       search->discovered };
	fetch_targets(search, call);
	return NULL;
}

static void finish_component(struct search *search, uint32_t root)
{
	const uint32_t first = search->finished;
	uint32_t node;

	do {
		node = search->order[search->fold->count - search->stacked--];
		search->order[search->finished++] = node;
		search->low[node] = FINISHED | first;
	} while (node != root);
}

COUNTS_BITS static struct plumber_error *search_from(struct search *search, uint32_t start)
{
	const struct graph *graph = &search->scan->graph;
	size_t depth = 0;

	TRY(enter(search, &depth, start, search->fold->cells[start]));
	while (depth) {
		struct call *call = (struct call *)search->calls.base + depth - 1;
		const uint32_t node = ranked_before(search->fold->lost, call->cell);

		if (call->next_link == graph_first_link(graph, call->cell + 1)) {
			if (search->low[node] == call->discovered)
				finish_component(search, node);
			if (--depth >= 2 * LOOKAHEAD)
				fetch_for_callers(search, call);
			continue;
		}

		/* A link to a new node is taken again on the way back, to learn how low that led.
		 */
		const struct link link = graph->links[call->next_link];
		const uint32_t next = node_behind(search, call->cell, link);
		if (next != NOT_LOST && search->low[next] == UNSEEN) {
			TRY(enter(search, &depth, next, link_cell(link)));
			continue;
		}
		if (next != NOT_LOST && search->low[next] & FINISHED)
			bitmap_set(search->exits, node);
		else if (next != NOT_LOST && search->low[next] < search->low[node])
			search->low[node] = search->low[next];
		call->next_link++;
	}
	return NULL;
}

/* The choice must not depend on addresses, or one bug would get several ids. */
static struct plumber_error *choose_head(struct search *search, const uint32_t *nodes, size_t count,
					 uint32_t *head)
{
	struct catalog *catalog;
	struct type best = { 0 };

	*head = nodes[0];
	TRY(catalog_get(search->scan, &catalog));
	for (size_t i = 0; count > 1 && i < min_u64(count, CANDIDATE_LIMIT); i++) {
		const struct cell cell =
			cells_get(&search->scan->heap.cells, search->fold->cells[nodes[i]]);
		uint32_t number;

		TRY(catalog_classify(catalog, &cell, &number));
		const struct type *type = catalog_type(catalog, number);
		/* A block is now and then 16 bytes larger than was asked, so a class goes by its
		 * id. */
		const int better = type->is_class - best.is_class ?:
				   (type->is_class ? 0 : compare_u64(type->shape.size, best.shape.size)) ?:
				   compare_u64(type->id, best.id);
		if (better > 0) {
			best = *type;
			*head = nodes[i];
		}
	}
	return NULL;
}

static void pass_head_on(const struct search *search, uint32_t node)
{
	const uint32_t cell = search->fold->cells[node];
	const struct links links = links_of_cell(&search->scan->graph, cell);
	uint32_t *heads = search->fold->heads;

	for (const struct link *link = links.first; link < links.end; link++) {
		const uint32_t next = node_behind(search, cell, *link);

		if (next != NOT_LOST && heads[next] == NO_HEAD)
			heads[next] = heads[node];
	}
}

static struct plumber_error *assign_heads(struct search *search)
{
	uint32_t *heads = search->fold->heads;

	memset(heads, 0xff, search->fold->count * sizeof(heads[0]));
	for (uint32_t end = search->fold->count, first; end; end = first) {
		uint32_t head = NO_HEAD;

		first = search->low[search->order[end - 1]] & ~FINISHED;
		for (uint32_t i = first; i < end && head == NO_HEAD; i++)
			head = heads[search->order[i]];
		if (head == NO_HEAD)
			TRY(choose_head(search, search->order + first, end - first, &head));
		for (uint32_t i = first; i < end; i++) {
			heads[search->order[i]] = head;
			if (bitmap_test(search->exits, search->order[i]))
				pass_head_on(search, search->order[i]);
		}
	}
	return NULL;
}

static struct plumber_error *number_lost(struct plumber_scan *scan, struct fold *fold)
{
	const struct cells *cells = &scan->heap.cells;
	const size_t words = cells->count / 64 + 1;
	const uint64_t count =
		scan->totals[PLUMBER_LEAKED].blocks + scan->totals[PLUMBER_MAYBE_LEAKED].blocks;

	TRY(reserve_whole(&fold->lost_memory, &scan->budget, words * sizeof(struct ranked_word)));
	TRY(reserve_whole(&fold->cells_memory, &scan->budget, count * sizeof(uint32_t)));
	TRY(reserve_whole(&fold->heads_memory, &scan->budget, count * sizeof(uint32_t)));
	fold->lost = fold->lost_memory.base;
	fold->cells = fold->cells_memory.base;
	fold->heads = fold->heads_memory.base;

	const uint8_t *end = cells->kinds + cells->count;
	for (int verdict = 0; count && verdict < VERDICT_COUNT; verdict++)
		for (const uint8_t *at = cells->kinds;
		     is_lost((uint8_t)verdict) && (at = memchr(at, verdict, (size_t)(end - at)));
		     at++)
			ranked_set(fold->lost, (uint64_t)(at - cells->kinds));
	ranked_finish(fold->lost, words, 0);
	for (size_t word = 0; word < words; word++)
		for (uint64_t bits = fold->lost[word].bits; bits; bits &= bits - 1)
			fold->cells[fold->count++] = (uint32_t)(word * 64 + lowest_bit(bits));
	return NULL;
}

static void search_free(struct search *search)
{
	reserve_free(&search->low_memory);
	reserve_free(&search->order_memory);
	reserve_free(&search->exits_memory);
	reserve_free(&search->calls);
}

struct plumber_error *fold_run(struct plumber_scan *scan)
{
	struct fold *fold = scan->fold = calloc(1, sizeof(*fold));
	CLEANUP(search_free) struct search search = { .scan = scan, .fold = fold };

	if (!fold)
		return error_no_memory();
	TRY(number_lost(scan, fold));
	TRY(reserve_whole(&search.low_memory, &scan->budget, fold->count * sizeof(uint32_t)));
	TRY(reserve_whole(&search.order_memory, &scan->budget, fold->count * sizeof(uint32_t)));
	TRY(reserve_whole(&search.exits_memory, &scan->budget, bitmap_words(fold->count) * WORD));
	TRY(reserve_init(&search.calls, &scan->budget, fold->count * sizeof(struct call)));
	search.low = search.low_memory.base;
	search.order = search.order_memory.base;
	search.exits = search.exits_memory.base;
	search.mixed =
		scan->totals[PLUMBER_LEAKED].blocks && scan->totals[PLUMBER_MAYBE_LEAKED].blocks;

	for (uint32_t node = 0; node < fold->count; node++)
		if (search.low[node] == UNSEEN)
			TRY(search_from(&search, node));
	return assign_heads(&search);
}

void fold_free(struct fold *fold)
{
	if (!fold)
		return;
	reserve_free(&fold->lost_memory);
	reserve_free(&fold->cells_memory);
	reserve_free(&fold->heads_memory);
	free(fold);
}

bool fold_head_of(const struct plumber_scan *scan, uint32_t cell, uint32_t *head)
{
	const struct fold *fold = scan->fold;

	if (!ranked_test(fold->lost, cell))
		return false;
	*head = fold->cells[fold->heads[ranked_before(fold->lost, cell)]];
	return true;
}
