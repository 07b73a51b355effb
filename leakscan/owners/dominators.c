/*
 * Semi-NCA (Georgiadis, Tarjan and Werneck, "Finding Dominators in Practice"), without recursion.
 * Only the search itself must wait for memory. Every later step knows its accesses in advance.
 */
#include "leakscan/owners/dominators.h"

/* Once visited, a record starts with this and its number in place of its id. */
#define VISITED NODE_ID_LIMIT
#define AHEAD 16

struct edge {
	uint32_t from, to;
};

struct forest_node {
	uint32_t ancestor;
	uint32_t least; /* semidominator on the way there */
};

/* A skew-binary ladder, by which any dominator is found in a logarithmic number of steps. */
struct rung {
	uint32_t jump, depth;
};

struct work {
	struct budget *budget;
	struct dominators *tree;
	struct reserve pending;	     /* edges to places, yet to be followed */
	struct reserve spare;	     /* edges between numbers, outside the search tree */
	struct reserve bounds;	     /* of each node's predecessors; later its semidominator */
	struct reserve predecessors; /* by the spare edges */
	struct reserve nodes;	     /* the forest; later the ladder */
	size_t spare_count;
};

static void work_free(struct work *work)
{
	reserve_free(&work->pending);
	reserve_free(&work->spare);
	reserve_free(&work->bounds);
	reserve_free(&work->predecessors);
	reserve_free(&work->nodes);
}

static inline uint32_t min_u32(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

static inline struct plumber_error *put_edge(struct reserve *edges, size_t index, struct edge edge)
{
	if (unlikely((index + 1) * sizeof(edge) > edges->committed))
		TRY(reserve_commit(edges, (index + 1) * sizeof(edge)));
	((struct edge *)edges->base)[index] = edge;
	return NULL;
}

/* Numbers nodes depth first, with their parents in `above`. Those below `floor` are hidden. */
static struct plumber_error *search(struct work *work, uint32_t *records, uint32_t start,
				    uint32_t floor)
{
	struct dominators *tree = work->tree;
	const struct edge *pending = work->pending.base;

	TRY(put_edge(&work->pending, 0, (struct edge){ 0, start }));
	for (size_t depth = 1; depth;) {
		const struct edge edge = pending[--depth];
		uint32_t *record = records + edge.to;

		if (depth >= AHEAD)
			__builtin_prefetch(records + pending[depth - AHEAD].to);
		if (*record & VISITED) {
			const uint32_t to = *record - VISITED;

			if (to >= floor && to != edge.from)
				TRY(put_edge(&work->spare, work->spare_count++,
					     (struct edge){ edge.from, to }));
			continue;
		}

		const uint32_t number = tree->count++;
		tree->ids[number] = *record;
		tree->above[number] = edge.from;
		*record = VISITED | number;
		while (*++record != RECORD_END) {
			__builtin_prefetch(records + *record);
			__builtin_prefetch(records + *record + 4);
			TRY(put_edge(&work->pending, depth++, (struct edge){ number, *record }));
		}
	}
	return NULL;
}

static struct plumber_error *number_nodes(struct work *work, struct digraph *graph)
{
	struct dominators *tree = work->tree;
	const size_t size = ((size_t)graph->nodes + 1) * sizeof(uint32_t);
	const size_t edges = graph->edges + graph->entries.count;
	uint32_t floor = 0;

	TRY(reserve_whole(&tree->ids_memory, work->budget, size));
	TRY(reserve_whole(&tree->above_memory, work->budget, size));
	TRY(reserve_init(&work->pending, work->budget, edges * sizeof(struct edge)));
	TRY(reserve_init(&work->spare, work->budget, edges * sizeof(struct edge)));
	tree->ids = tree->ids_memory.base;
	tree->above = tree->above_memory.base;
	tree->count = 1;
	vec_for_each(entry, &graph->entries) {
		if (entry > graph->entries.items && entry->rank != entry[-1].rank)
			floor = tree->count;
		TRY(search(work, graph->records.base, entry->place, floor));
	}
	reserve_free(&work->pending);
	reserve_free(&graph->records);
	return NULL;
}

/* A counting sort, which leaves in `bounds` where each node's predecessors begin. */
static struct plumber_error *sort_spare_edges(struct work *work)
{
	const struct edge *edges = work->spare.base;
	const size_t count = work->spare_count;

	TRY(reserve_whole(&work->bounds, work->budget, work->tree->count * sizeof(uint32_t)));
	TRY(reserve_whole(&work->predecessors, work->budget, count * sizeof(uint32_t)));

	uint32_t *bounds = work->bounds.base, *predecessors = work->predecessors.base;
	for (size_t i = 0; i < count; i++) {
		if (i + 2 * (size_t)AHEAD < count)
			__builtin_prefetch(&bounds[edges[i + 2 * (size_t)AHEAD].to]);
		bounds[edges[i].to]++;
	}
	for (uint32_t node = 1; node < work->tree->count; node++)
		bounds[node] += bounds[node - 1];
	for (size_t i = 0; i < count; i++) {
		if (i + 2 * (size_t)AHEAD < count) {
			__builtin_prefetch(&bounds[edges[i + 2 * (size_t)AHEAD].to]);
			__builtin_prefetch(&predecessors[bounds[edges[i + AHEAD].to] - 1]);
		}
		predecessors[--bounds[edges[i].to]] = edges[i].from;
	}
	reserve_free(&work->spare);
	return NULL;
}

/* The least semidominator among `from` and its ancestors that come after `node`. Halves paths. */
static inline uint32_t evaluate(struct forest_node *forest, uint32_t from, uint32_t node)
{
	uint32_t least = from;

	while (from > node) {
		struct forest_node *at = &forest[from];

		if (at->ancestor > node) {
			const struct forest_node next = forest[at->ancestor];

			*at = (struct forest_node){ next.ancestor, min_u32(at->least, next.least) };
		}
		least = min_u32(least, at->least);
		from = at->ancestor;
	}
	return least;
}

static inline void fetch_path(const struct forest_node *forest, uint32_t node, unsigned steps)
{
	for (; steps; steps--)
		node = forest[node].ancestor;
	__builtin_prefetch(&forest[node]);
}

static void find_semidominators(const struct work *work)
{
	const uint32_t *predecessors = work->predecessors.base, *parents = work->tree->above;
	struct forest_node *forest = work->nodes.base;
	uint32_t *bounds = work->bounds.base;
	size_t next = work->spare_count;

	for (uint32_t node = work->tree->count - 1; node; node--) {
		uint32_t least = parents[node];

		while (next > bounds[node]) {
			if (--next >= AHEAD) {
				fetch_path(forest, predecessors[next - AHEAD], 0);
				fetch_path(forest, predecessors[next - AHEAD * 3 / 4], 1);
				fetch_path(forest, predecessors[next - AHEAD / 2], 2);
				fetch_path(forest, predecessors[next - AHEAD / 4], 3);
			}
			least = min_u32(least, evaluate(forest, predecessors[next], node));
		}
		forest[node] = (struct forest_node){ parents[node], least };
		bounds[node] = least;
	}
}

/* A node's dominator is the nearest of its parent's that is no later than its semidominator. */
static void find_dominators(const struct work *work)
{
	const uint32_t *semidominators = work->bounds.base;
	struct rung *ladder = work->nodes.base;
	uint32_t *above = work->tree->above;

	for (uint32_t node = 1; node < work->tree->count; node++) {
		const uint32_t limit = semidominators[node];
		uint32_t at = above[node];

		while (at > limit)
			at = ladder[at].jump > limit ? ladder[at].jump : above[at];
		above[node] = at;

		const struct rung first = ladder[at], second = ladder[first.jump];
		const bool even =
			first.depth - second.depth == second.depth - ladder[second.jump].depth;
		ladder[node] = (struct rung){ even ? second.jump : at, first.depth + 1 };
	}
}

struct plumber_error *dominators_find(struct digraph *graph, struct budget *budget,
				      struct dominators *tree)
{
	CLEANUP(work_free) struct work work = { .budget = budget, .tree = tree };

	TRY(number_nodes(&work, graph));
	TRY(sort_spare_edges(&work));
	TRY(reserve_whole(&work.nodes, budget, tree->count * sizeof(struct forest_node)));
	find_semidominators(&work);
	find_dominators(&work);
	return NULL;
}

void dominators_free(struct dominators *tree)
{
	reserve_free(&tree->ids_memory);
	reserve_free(&tree->above_memory);
}

void digraph_free(struct digraph *graph)
{
	reserve_free(&graph->records);
	vec_free(&graph->entries);
}
