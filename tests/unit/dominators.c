#include "leakscan/owners/dominators.h"

#include "attach/base/bits.h"
#include "tests/unit/unit.h"

#define NODES 48
#define DEGREE 4
#define RECORD_WORDS (DEGREE + 2)
#define ENTRY_LIMIT 6
#define NOBODY UINT32_MAX

static struct budget budget = { .limit = GIB };

static uint32_t *make_records(struct digraph *graph, uint32_t nodes, uint32_t degree)
{
	*graph = (struct digraph){ .nodes = nodes, .edges = (size_t)nodes * degree };
	assert_ok(reserve_whole(&graph->records, &budget,
				(digraph_words(graph) + ENTRY_LIMIT) * sizeof(uint32_t)));
	return graph->records.base;
}

/* Edges that mostly stay near make deep trees, where edges to anywhere make flat ones. */
static void make_random(struct digraph *graph, uint64_t *seed, uint64_t successors[NODES])
{
	uint32_t *records = make_records(graph, NODES, DEGREE);
	const uint64_t reach = 2 + random_below(seed, NODES),
		       degree = 1 + random_below(seed, DEGREE);

	for (uint32_t node = 0; node < NODES; node++) {
		uint32_t *word = records + (size_t)node * RECORD_WORDS;

		*word++ = node;
		successors[node] = 0;
		for (uint64_t left = 1 + random_below(seed, degree); left; left--) {
			const uint64_t to =
				(node + NODES - reach / 3 + random_below(seed, reach + 1)) % NODES;

			successors[node] |= bit_mask(to);
			*word++ = (uint32_t)to * RECORD_WORDS;
		}
		*word = RECORD_END;
	}
}

static uint64_t reach_avoiding(const uint64_t successors[NODES], uint64_t from, uint64_t avoided)
{
	uint64_t reached = from & ~avoided;

	for (uint64_t before = 0; reached != before;) {
		before = reached;
		for (unsigned node = 0; node < NODES; node++)
			if (reached & bit_mask(node))
				reached |= successors[node] & ~avoided;
	}
	return reached;
}

/* By the definition: of the nodes whose removal cuts it off, the one that cuts off the least. */
static uint32_t naive_dominator(const uint64_t successors[NODES], uint64_t entries, uint64_t hidden,
				uint32_t node)
{
	uint32_t nearest = NOBODY, most_left = 0;

	for (uint32_t other = 0; other < NODES; other++) {
		const uint64_t left = reach_avoiding(successors, entries, hidden | bit_mask(other));

		if (other != node && !(left & bit_mask(node)) && count_bits(left) >= most_left) {
			nearest = other;
			most_left = count_bits(left);
		}
	}
	return nearest;
}

START_TEST(random_graphs_match_the_definition)
{
	for (uint64_t round = 0; round < 400; round++) {
		CLEANUP(digraph_free) struct digraph graph;
		CLEANUP(dominators_free) struct dominators tree = { 0 };
		uint64_t seed = round, successors[NODES], entries[2] = { 0 };

		make_random(&graph, &seed, successors);
		for (uint32_t rank = 0; rank < 2; rank++) {
			for (uint64_t left = 1 + random_below(&seed, ENTRY_LIMIT / 2); left;
			     left--) {
				const uint32_t node = (uint32_t)random_below(&seed, NODES);

				entries[rank] |= bit_mask(node);
				assert_ok(vec_push(&graph.entries,
						   (struct entry){ node * RECORD_WORDS, rank }));
			}
		}
		assert_ok(dominators_init(&tree, &graph, &budget));
		dominators_find(&tree, &graph);

		const uint64_t first = reach_avoiding(successors, entries[0], 0);
		ck_assert_uint_eq(tree.count - 1, count_bits(reach_avoiding(
							  successors, entries[0] | entries[1], 0)));
		for (uint32_t number = 1; number < tree.count; number++) {
			const uint32_t node = tree.ids[number], above = tree.above[number];
			const bool later = !(first & bit_mask(node));

			ck_assert_uint_eq(above ? tree.ids[above] : NOBODY,
					  naive_dominator(successors, entries[later],
							  later ? first : 0, node));
		}
	}
}
END_TEST

/* With a link back to the head, the path to be compressed is as long as the list. */
START_TEST(a_list_ten_million_deep)
{
	const uint32_t length = 10000000;
	CLEANUP(digraph_free) struct digraph graph;
	CLEANUP(dominators_free) struct dominators tree = { 0 };
	uint32_t *word = make_records(&graph, length, 1), wrong = 0;

	for (uint32_t node = 0; node < length; node++) {
		*word++ = node;
		*word++ = (node + 1) % length * 3;
		*word++ = RECORD_END;
	}
	assert_ok(vec_push(&graph.entries, (struct entry){ 0 }));
	assert_ok(dominators_init(&tree, &graph, &budget));
	dominators_find(&tree, &graph);
	ck_assert_uint_eq(tree.count, length + 1);
	for (uint32_t number = 1; number <= length; number++)
		wrong += tree.ids[number] != number - 1 || tree.above[number] != number - 1;
	ck_assert_uint_eq(wrong, 0);
}
END_TEST

UNIT_SUITE(dominators, random_graphs_match_the_definition, a_list_ten_million_deep)
