/* Each chain is one breadth-first search, from the holders that no earlier chain started at. */
#include "leakscan/owners/chains.h"

#include "leakscan/dwarf/typing.h"
#include "leakscan/names/catalog.h"

#define CHAIN_LIMIT 3
#define EXPRESSION_LIMIT 32 /* pointers */
#define AHEAD 32
/* In place of the index of the visit before: this, plus the index of a holder. */
#define FROM_HOLDER CELL_LIMIT

struct visit {
	uint32_t cell, before;
};

struct search {
	struct plumber_scan *scan;
	holder_vec holders;
	uint32_t goal;
	enum link_kind most_doubtful;
	struct reserve seen, visits;
	uint32_t count;
};

static void search_free(struct search *search)
{
	vec_free(&search->holders);
	reserve_free(&search->seen);
	reserve_free(&search->visits);
}

static bool follows(const struct search *search, struct link link)
{
	return link_is_to_cell(link) && link_kind(link) <= search->most_doubtful;
}

/* Returns true once the goal is the last visit. */
static bool visit_links(struct search *search, struct links links, uint32_t before)
{
	struct visit *visits = search->visits.base;

	for (const struct link *link = links.first; link < links.end; link++) {
		const uint32_t cell = link_cell(*link);

		if (!follows(search, *link) || bitmap_test(search->seen.base, cell))
			continue;
		bitmap_set(search->seen.base, cell);
		visits[search->count++] = (struct visit){ cell, before };
		if (cell == search->goal)
			return true;
	}
	return false;
}

/* What an earlier rank has seen does not lead to the goal, so it stays seen. */
static bool search_rank(struct search *search, enum holder_rank rank)
{
	const struct graph *graph = &search->scan->graph;
	const struct visit *visits = search->visits.base;

	search->count = 0;
	for (uint32_t i = 0; i < search->holders.count; i++)
		if (search->holders.items[i].rank == rank &&
		    visit_links(search, search->holders.items[i].links, FROM_HOLDER + i))
			return true;
	for (uint32_t next = 0; next < search->count; next++) {
		if (next + AHEAD < search->count) {
			__builtin_prefetch(&graph->first_link[visits[next + AHEAD].cell]);
			__builtin_prefetch(
				links_of_cell(graph, visits[next + AHEAD / 2].cell).first);
		}
		if (visit_links(search, links_of_cell(graph, visits[next].cell), next))
			return true;
	}
	return false;
}

static bool search_all(struct search *search)
{
	const struct cells *cells = &search->scan->heap.cells;

	memset(search->seen.base, 0, bitmap_words(cells->count) * WORD);
	for (uint32_t cell = 0; cell < cells->count; cell++)
		if (cells->kinds[cell] < VERDICT_REACHED)
			bitmap_set(search->seen.base, cell);
	for (enum holder_rank rank = RANK_VARIABLE; rank < RANK_COUNT; rank++)
		if (search_rank(search, rank))
			return true;
	return false;
}

/* The most trusted of the links by which a visit can have come. */
static const struct link *link_of(const struct search *search, struct visit visit)
{
	const struct visit *visits = search->visits.base;
	const struct links links =
		visit.before >= FROM_HOLDER
			? search->holders.items[visit.before - FROM_HOLDER].links
			: links_of_cell(&search->scan->graph, visits[visit.before].cell);
	const struct link *best = links.first;

	while (!follows(search, *best) || link_cell(*best) != visit.cell)
		best++;
	for (const struct link *link = best; link < links.end; link++)
		if (link_is_to_cell(*link) && link_cell(*link) == visit.cell &&
		    link_kind(*link) < link_kind(*best))
			best = link;
	return best;
}

static struct plumber_error *describe_step(const struct search *search, struct visit visit,
					   struct step *step)
{
	const struct graph *graph = &search->scan->graph;
	const struct visit *visits = search->visits.base;
	const struct link *link = link_of(search, visit);
	const struct cell cell = cells_get(graph->cells, visit.cell);

	*step = (struct step){ .kind = link_kind(*link),
			       .address = cell.start,
			       .size = cell_size(&cell) };
	if (visit.before < FROM_HOLDER)
		step->offset = graph_link_address(graph, link) -
			       cells_get(graph->cells, visits[visit.before].cell).start;
	return catalog_name_block(search->scan, visit.cell, &step->name, &step->guess);
}

/* Reads the chain backwards from the goal, and retires its holder. */
static struct plumber_error *describe_chain(struct search *search, struct typing *typing,
					    struct chain *chain)
{
	const struct graph *graph = &search->scan->graph;
	const struct visit *visits = search->visits.base;
	uint64_t words[EXPRESSION_LIMIT];
	uint32_t at = search->count - 1, first = at;

	for (chain->length = 1; visits[first].before < FROM_HOLDER; chain->length++)
		first = visits[first].before;

	struct holder *holder = &search->holders.items[visits[first].before - FROM_HOLDER];
	const bool expressible = typing && holder->site.role == PLUMBER_ROOT_STATIC &&
				 chain->length <= EXPRESSION_LIMIT;
	size_t slot = chain->step_count = min_u64(chain->length, CHAIN_STEP_LIMIT);

	for (uint64_t index = chain->length; index--; at = visits[at].before) {
		if (expressible)
			words[index] = graph_link_address(graph, link_of(search, visits[at]));
		if (index < CHAIN_STEP_LIMIT / 2 || chain->length - index <= CHAIN_STEP_LIMIT / 2)
			TRY(describe_step(search, visits[at], &chain->steps[--slot]));
	}
	if (expressible)
		chain->expression = typing_expression(typing, words, chain->length);

	struct origin origin = holder->origin;
	if (!origin.loose)
		origin.address = graph_link_address(graph, link_of(search, visits[first]));
	holder->rank = RANK_COUNT;
	return origin_describe(search->scan, origin, &chain->root);
}

struct plumber_error *chains_find(struct plumber_scan *scan, uint32_t cell, chain_vec *chains)
{
	static const enum link_kind passes[] = { LINK_IDIOM, LINK_TAGGED, LINK_HEADER };
	CLEANUP(search_free) struct search search = { .scan = scan, .goal = cell };
	const struct cells *cells = &scan->heap.cells;
	struct typing *typing;

	TRY(typing_get(scan, TYPED_BLOCKS, &typing));
	TRY(holders_find(scan, &search.holders));
	TRY(reserve_whole(&search.seen, &scan->budget, bitmap_words(cells->count) * WORD));
	TRY(reserve_whole(&search.visits, &scan->budget, cells->count * sizeof(struct visit)));
	for (size_t pass = 0; pass < ARRAY_SIZE(passes); pass++) {
		/* A stale link of malloc's is worth a mention only where nothing else holds it. */
		if (passes[pass] == LINK_HEADER && cells->kinds[cell] != VERDICT_MAYBE_STALE)
			break;
		search.most_doubtful = passes[pass];
		while (chains->count < CHAIN_LIMIT && search_all(&search)) {
			TRY(vec_push(chains, (struct chain){ .firm = passes[pass] == LINK_IDIOM }));
			TRY(describe_chain(&search, typing, vec_last(chains)));
		}
	}
	return NULL;
}

void chains_free(chain_vec *chains)
{
	vec_for_each(chain, chains) {
		origin_name_free(&chain->root);
		free(chain->expression);
	}
	vec_free(chains);
}
