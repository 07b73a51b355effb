#include "leakscan/names/census.h"

#include "leakscan/names/catalog.h"
#include "leakscan/owners/origin.h"

#define VISITS_ALWAYS 30000
#define VISITS_SHARE 512
/* Naming a root can mean unwinding a thread, so only this many are asked, spread by weight. */
#define OWNER_VOTES 64
#define HOLDER_VOTES 9
/* Below this, nobody is asking who holds the heap. */
#define NOTABLE_BYTES MIB

struct visit {
	uint32_t cell, type;
	uint32_t root;	     /* the index of the link in a root that led here first */
	uint32_t unfollowed; /* links to new blocks for which there was no room */
	uint64_t size;
};

struct survey {
	struct plumber_scan *scan;
	struct catalog *catalog;
	VEC(struct visit) visits;
	size_t limit, expanded;
	uint64_t bytes, unfollowed;
	struct reserve seen;
};

static bool is_new(const struct survey *survey, struct link link)
{
	return link_is_to_cell(link) && link_kind(link) <= LINK_IDIOM &&
	       survey->scan->heap.cells.kinds[link_cell(link)] == VERDICT_REACHED &&
	       !bitmap_test(survey->seen.base, link_cell(link));
}

static struct plumber_error *add_visit(struct survey *survey, struct link link, uint32_t root)
{
	bitmap_set(survey->seen.base, link_cell(link));
	return vec_push(&survey->visits, (struct visit){ .cell = link_cell(link), .root = root });
}

static struct plumber_error *expand(struct survey *survey, size_t index)
{
	const struct cell cell =
		cells_get(&survey->scan->heap.cells, survey->visits.items[index].cell);
	const struct links links = links_of_cell(&survey->scan->graph, cell.number);
	const uint32_t root = survey->visits.items[index].root;
	const struct link *link = links.first;

	for (; link < links.end && survey->visits.count < survey->limit; link++)
		if (is_new(survey, *link))
			TRY(add_visit(survey, *link, root));

	/* Of a large table, a few links tell enough about the rest. */
	struct visit *visit = &survey->visits.items[index];
	const size_t left = (size_t)(links.end - link), stride = left / 64 + 1;
	for (size_t i = 0; i < left; i += stride)
		visit->unfollowed += is_new(survey, link[i]) ? (uint32_t)stride : 0;
	visit->size = cell_size(&cell);
	survey->bytes += visit->size;
	survey->unfollowed += visit->unfollowed;
	return catalog_classify(survey->catalog, &cell, &visit->type);
}

static struct plumber_error *search(struct survey *survey, uint32_t roles, size_t room)
{
	const struct graph *graph = &survey->scan->graph;
	const size_t seed_limit = survey->visits.count + room / 2;

	survey->limit = survey->visits.count + room;
	vec_for_each(span, &graph->spans)
		for (uint32_t i = span->first_link; (span->role & roles) && i < span->end_link; i++)
			if (survey->visits.count < seed_limit && is_new(survey, graph->links[i]))
				TRY(add_visit(survey, graph->links[i], i));
	while (survey->expanded < survey->visits.count)
		TRY(expand(survey, survey->expanded++));
	return NULL;
}

struct vote {
	char *owner;
	uint32_t cell; /* one of those that voted */
	unsigned count;
};

typedef VEC(struct vote) vote_vec;

static void votes_free(vote_vec *votes)
{
	vec_for_each(vote, votes)
		free(vote->owner);
	vec_free(votes);
}

static struct plumber_error *cast_vote(struct survey *survey, const struct visit *visit,
				       vote_vec *votes)
{
	const struct graph *graph = &survey->scan->graph;
	const struct origin origin = { .address = graph_link_address(graph,
								     graph->links + visit->root) };
	CLEANUP(origin_name_free) struct origin_name name = { 0 };
	size_t i = 0;

	TRY(origin_describe(survey->scan, origin, &name));
	while (i < votes->count && strcmp(votes->items[i].owner, name.owner) != 0)
		i++;
	if (i == votes->count) {
		TRY(vec_push(votes, (struct vote){ .owner = name.owner, .cell = visit->cell }));
		name.owner = NULL;
	}
	votes->items[i].count++;
	return NULL;
}

/* Polls the visits at even steps through their weights. The winner's name is the caller's. */
static struct plumber_error *elect(struct survey *survey, const uint64_t *weights, unsigned count,
				   struct vote *winner)
{
	CLEANUP(votes_free) vote_vec votes = { 0 };
	uint64_t total = 0, passed = 0, cast = 0;
	struct vote *best = NULL;

	for (size_t i = 0; i < survey->visits.count; i++)
		total += weights[i];
	for (size_t i = 0; i < survey->visits.count; i++)
		for (passed += weights[i];
		     cast < count && total * (2 * cast + 1) / count / 2 < passed; cast++)
			TRY(cast_vote(survey, &survey->visits.items[i], &votes));
	vec_for_each(vote, &votes)
		best = !best || vote->count > best->count ? vote : best;
	*winner = best ? *best : (struct vote){ 0 };
	if (best)
		best->owner = NULL;
	return NULL;
}

static struct plumber_error *find_owner(struct survey *survey, uint64_t *weights,
					struct census *census)
{
	const uint64_t reached = survey->scan->totals[PLUMBER_REACHED].bytes;
	/* What was not visited lies behind the links that were not followed. */
	const uint64_t per_link =
		survey->unfollowed ? (reached - survey->bytes) / survey->unfollowed : 0;
	struct vote winner;

	for (size_t i = 0; i < survey->visits.count; i++)
		weights[i] = survey->visits.items[i].size +
			     survey->visits.items[i].unfollowed * per_link;
	TRY(elect(survey, weights, OWNER_VOTES, &winner));
	census->owner = winner.owner;
	census->owner_bytes =
		(survey->bytes + survey->unfollowed * per_link) / OWNER_VOTES * winner.count;
	return NULL;
}

static struct plumber_error *find_holder(struct survey *survey, uint64_t *weights,
					 struct group *group)
{
	const struct type *lost = catalog_type(survey->catalog, group->type);
	struct vote winner;

	for (size_t i = 0; i < survey->visits.count; i++) {
		const struct type *live =
			catalog_type(survey->catalog, survey->visits.items[i].type);

		weights[i] = live == lost || (!live->is_class && !lost->is_class &&
					      shapes_akin(&live->shape, &lost->shape));
	}
	TRY(elect(survey, weights, HOLDER_VOTES, &winner));
	group->holder = winner.owner;
	group->live_example =
		winner.owner ? cells_get(&survey->scan->heap.cells, winner.cell).start : 0;
	return NULL;
}

static void survey_free(struct survey *survey)
{
	vec_free(&survey->visits);
	reserve_free(&survey->seen);
}

struct plumber_error *census_take(struct plumber_scan *scan, size_t groups, struct census *census)
{
	CLEANUP(survey_free) struct survey survey = { .scan = scan };
	const struct plumber_total reached = scan->totals[PLUMBER_REACHED];
	const size_t room = VISITS_ALWAYS + reached.blocks / VISITS_SHARE;

	*census = (struct census){ 0 };
	if (reached.bytes < NOTABLE_BYTES && !scan->totals[PLUMBER_LEAKED].blocks)
		return NULL;
	TRY(catalog_get(scan, &survey.catalog));
	TRY(reserve_whole(&survey.seen, &scan->budget,
			  bitmap_words(scan->heap.cells.count) * WORD));
	/* Variables go first, so that a passing pointer on a stack does not take their credit. */
	TRY(search(&survey, PLUMBER_ROOT_STATIC | PLUMBER_ROOT_TLS, room));
	TRY(search(&survey, PLUMBER_ROOT_STACK | PLUMBER_ROOT_MAPPING, room / 4));

	AUTO_FREE uint64_t *weights = calloc(survey.visits.count + 1, sizeof(uint64_t));
	if (!weights)
		return error_no_memory();
	vec_for_each(group, &scan->groups->list) {
		if (!groups || group->public.state != PLUMBER_LEAKED || group->suppressed)
			continue;
		TRY(find_holder(&survey, weights, group));
		groups--;
	}
	return reached.bytes < NOTABLE_BYTES ? NULL : find_owner(&survey, weights, census);
}

void census_free(struct census *census)
{
	free(TAKE(census->owner));
}
