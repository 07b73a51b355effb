#include "leakscan/names/inventory.h"

#include "leakscan/dwarf/typing.h"

/* Smaller types than these many are named by their shape alone. */
#define NAMED_TYPE_LIMIT 2000
#define NO_TYPE UINT32_MAX

/* The blocks of one DWARF type, or else of one type of the catalog. */
struct pile {
	uint32_t type;
	struct inventory_entry entry;
};

typedef VEC(struct pile) pile_vec;

/* Sets *name if DWARF knows better than the catalog. A vtable knows best: it gives the subclass. */
static struct plumber_error *identify(struct plumber_scan *scan, const struct cell *cell,
				      uint32_t *type, const char **name)
{
	TRY(catalog_classify(scan->catalog, cell, type));
	*name = scan->typing && !catalog_type(scan->catalog, *type)->is_class
			? typing_name(scan->typing, cell->number)
			: NULL;
	return NULL;
}

static void add_total(struct plumber_total *total, struct plumber_total more)
{
	total->blocks += more.blocks;
	total->bytes += more.bytes;
}

static struct plumber_error *pile_up(struct inventory *inventory, pile_vec *piles)
{
	struct plumber_scan *scan = inventory->scan;
	struct block_cursor cursor = blocks_in(scan, ANY_STATE & ~STATE_BIT(PLUMBER_FREE));
	CLEANUP(map_free) struct map positions = { 0 };

	for (struct block block; blocks_next(&cursor, &block);) {
		const char *name;
		uint32_t type;

		TRY(identify(scan, &cursor.last, &type, &name));
		const uint64_t key = name ? (uintptr_t)name : ADDRESS_LIMIT + type;
		uint32_t position = map_get(&positions, key);
		if (position >= piles->count) {
			position = (uint32_t)piles->count;
			TRY(budget_charge(&scan->budget, 2 * sizeof(struct pile)));
			inventory->charged += 2 * sizeof(struct pile);
			TRY(map_put(&positions, key, position));
			TRY(vec_push(
				piles,
				(struct pile){
					name ? NO_TYPE : type,
					{ .name = name,
					  .evidence = "DWARF, carried along pointers from a global",
					  .example = block.address } }));
		}

		struct inventory_entry *entry = &piles->items[position].entry;
		add_total(&entry->total, (struct plumber_total){ 1, block.size });
		add_total(&entry->by_state[block.state], (struct plumber_total){ 1, block.size });
	}
	return NULL;
}

static int compare_entries(const void *left, const void *right)
{
	const struct inventory_entry *a = left, *b = right;

	return compare_u64(b->total.bytes, a->total.bytes) ?: compare_u64(a->example, b->example);
}

static int compare_piles(const void *left, const void *right)
{
	return compare_entries(&((const struct pile *)left)->entry,
			       &((const struct pile *)right)->entry);
}

static struct plumber_error *name_pile(struct catalog *catalog, struct pile *pile, bool large)
{
	if (pile->type == NO_TYPE)
		return NULL;
	TRY((large ? catalog_name : catalog_name_plainly)(catalog, pile->type));

	const struct type *type = catalog_type(catalog, pile->type);
	pile->entry.name = type->name;
	pile->entry.evidence = type->evidence;
	pile->entry.guess = type->guess;
	return NULL;
}

/* The largest pile of a name comes first, and gives the entry its evidence. A guess stays apart. */
static struct plumber_error *merge(struct inventory *inventory, struct map *positions,
				   const struct inventory_entry *more)
{
	const uint64_t key = hash_text(more->name) + more->guess;
	const uint32_t position = map_get(positions, key);

	if (position == MAP_ABSENT) {
		TRY(map_put(positions, key, (uint32_t)inventory->entries.count));
		return vec_push(&inventory->entries, *more);
	}

	struct inventory_entry *entry = &inventory->entries.items[position];
	add_total(&entry->total, more->total);
	for (size_t state = 0; state < ARRAY_SIZE(entry->by_state); state++)
		add_total(&entry->by_state[state], more->by_state[state]);
	return NULL;
}

struct plumber_error *inventory_take(struct plumber_scan *scan, struct inventory *inventory)
{
	CLEANUP(map_free) struct map positions = { 0 };
	AUTO_VEC pile_vec piles = { 0 };
	struct catalog *catalog;
	struct typing *typing;

	*inventory = (struct inventory){ .scan = scan };
	TRY(catalog_get(scan, &catalog));
	TRY(typing_get(scan, UINT64_MAX, &typing));
	TRY(pile_up(inventory, &piles));
	vec_sort(&piles, compare_piles);
	for (size_t i = 0; i < piles.count; i++) {
		TRY(name_pile(catalog, &piles.items[i], i < NAMED_TYPE_LIMIT));
		TRY(merge(inventory, &positions, &piles.items[i].entry));
	}
	vec_sort(&inventory->entries, compare_entries);
	return NULL;
}

struct plumber_error *inventory_name_of(const struct inventory *inventory, const struct cell *cell,
					const char **name)
{
	uint32_t type;

	TRY(identify(inventory->scan, cell, &type, name));
	*name = *name ?: catalog_type(inventory->scan->catalog, type)->name;
	return NULL;
}

void inventory_free(struct inventory *inventory)
{
	if (inventory->charged)
		budget_refund(&inventory->scan->budget, inventory->charged);
	vec_free(&inventory->entries);
}
