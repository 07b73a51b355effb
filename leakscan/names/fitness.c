#include "leakscan/names/fitness.h"

#include "leakscan/blocks.h"
#include "leakscan/names/catalog.h"

/* The cells of a word that have a link. No other can be on a cycle. */
static uint64_t with_links(const struct graph *graph, size_t word, uint64_t cells)
{
	for (uint64_t bits = cells; bits; bits &= bits - 1) {
		const struct links links = links_of_cell(graph, bit_index(word, bits));

		cells ^= links.first == links.end ? bits & -bits : 0;
	}
	return cells;
}

/* Leaves the number of each one's type in its entry, and counts the cells of each type. */
COUNTS_BITS static struct plumber_error *classify(struct catalog *catalog, const uint64_t *open,
						  u64_vec *counts)
{
	const struct plumber_scan *scan = catalog->scan;
	struct block_cursor cursor = blocks_in(scan, LOST_STATES);
	struct block block;

	for (size_t word = 0; word < bitmap_words(scan->heap.cells.count); word++) {
		for (uint64_t bits = with_links(&scan->graph, word, open[word]); bits;
		     bits &= bits - 1) {
			uint32_t *type = fold_entry(scan->fold, bit_index(word, bits));

			cursor.next = bit_index(word, bits);
			blocks_next(&cursor, &block);
			TRY(catalog_look_up(catalog, &cursor.last, type));
			while (counts->count <= *type)
				TRY(vec_push(counts, 0));
			counts->items[*type]++;
		}
	}
	return NULL;
}

/* A block is now and then 16 bytes larger than was asked, so a class goes by its id alone. */
static int fittest_first(const void *left, const void *right, void *catalog)
{
	const struct type *a = catalog_type(catalog, *(const uint32_t *)left);
	const struct type *b = catalog_type(catalog, *(const uint32_t *)right);

	return b->is_class - a->is_class ?:
	       (a->is_class ? 0 : compare_u64(b->shape.size, a->shape.size)) ?:
	       compare_u64(b->id, a->id);
}

/* Turns each type's count into the place of its first cell. */
static struct plumber_error *place_types(struct catalog *catalog, u64_vec *counts, size_t *total)
{
	AUTO_VEC VEC(uint32_t) types = { 0 };

	for (uint32_t type = 0; type < counts->count; type++)
		TRY(vec_push(&types, type));
	if (types.count)
		qsort_r(types.items, types.count, sizeof(types.items[0]), fittest_first, catalog);
	*total = 0;
	vec_for_each(type, &types) {
		const uint64_t count = counts->items[*type];

		counts->items[*type] = *total;
		*total += count;
	}
	return NULL;
}

COUNTS_BITS static void place_cells(const struct plumber_scan *scan, const uint64_t *open,
				    uint64_t *places, uint32_t *order)
{
	for (size_t word = 0; word < bitmap_words(scan->heap.cells.count); word++) {
		for (uint64_t bits = with_links(&scan->graph, word, open[word]); bits;
		     bits &= bits - 1) {
			const uint32_t cell = bit_index(word, bits);

			order[places[*fold_entry(scan->fold, cell)]++] = cell;
		}
	}
}

struct plumber_error *fitness_order(struct plumber_scan *scan, const uint64_t *open,
				    struct reserve *order, size_t *count)
{
	AUTO_VEC u64_vec by_type = { 0 };
	struct catalog *catalog;

	TRY(catalog_get(scan, &catalog));
	TRY(classify(catalog, open, &by_type));
	TRY(place_types(catalog, &by_type, count));
	if (!by_type.items)
		return NULL;
	TRY(reserve_whole(order, &scan->budget, *count * sizeof(uint32_t)));
	place_cells(scan, open, by_type.items, order->base);
	return NULL;
}
