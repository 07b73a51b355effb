#include "leakscan/names/groups.h"

#include "leakscan/blocks.h"
#include "leakscan/names/catalog.h"

/* Past these, a group is named by its shape alone, and what it holds is not looked at. */
#define NAMED_GROUP_LIMIT 256
#define HELD_BLOCKS_EXAMINED 64
/* A layout this many times rarer than its kin is the same struct, with a stale or a null word. */
#define RARITY 4
/* Random bytes now and then spell a word. */
#define TEXT_RARITY 1000
#define KIN_EXAMINED 8

struct grouping {
	struct plumber_scan *scan;
	struct catalog *catalog;
	struct groups *groups;
	uint32_t *of_block;
};

static struct plumber_error *add_head(struct grouping *grouping, struct map *positions,
				      const struct cell *cell, const struct block *block,
				      uint32_t *position)
{
	struct groups *groups = grouping->groups;
	uint32_t type;

	TRY(catalog_classify(grouping->catalog, cell, &type));
	const uint64_t key = (uint64_t)type << 2 | block->state;
	*position = map_get(positions, key);
	if (*position == MAP_ABSENT) {
		*position = (uint32_t)groups->list.count;
		TRY(budget_charge(&grouping->scan->budget, 2 * sizeof(struct group)));
		TRY(map_put(positions, key, *position));
		TRY(vec_push(
			&groups->list,
			(struct group){ .public = { .id = catalog_type(grouping->catalog, type)->id,
						    .state = block->state,
						    .example = block->address },
					.type = type }));
	}
	groups->list.items[*position].public.count++;
	return NULL;
}

/* Leaves the size of each block in `sizes`, since finding it again would cost as much. */
static struct plumber_error *gather_heads(struct grouping *grouping, uint64_t *sizes)
{
	const struct fold *fold = grouping->scan->fold;
	CLEANUP(map_free) struct map positions = { 0 };
	struct block_cursor cursor = blocks_in(grouping->scan, LOST_STATES);
	struct block block;

	for (uint32_t node = 0; node < fold->count; node++) {
		cursor.next = fold->cells[node];
		blocks_next(&cursor, &block);
		sizes[node] = block.size;
		if (fold->heads[node] == node)
			TRY(add_head(grouping, &positions, &cursor.last, &block,
				     &grouping->of_block[node]));
	}
	return NULL;
}

static int compare_for_kin(const void *left, const void *right, void *context)
{
	const struct grouping *grouping = context;
	const struct group *a = &grouping->groups->list.items[*(const uint32_t *)left];
	const struct group *b = &grouping->groups->list.items[*(const uint32_t *)right];

	return compare_u64(a->public.state, b->public.state) ?:
	       compare_u64(catalog_type(grouping->catalog, a->type)->shape.size,
			   catalog_type(grouping->catalog, b->type)->shape.size) ?:
	       compare_u64(b->public.count, a->public.count) ?: compare_u64(a->public.id, b->public.id);
}

static bool absorbs(const struct grouping *grouping, const struct group *common,
		    const struct group *rare)
{
	const struct type *a = catalog_type(grouping->catalog, common->type);
	const struct type *b = catalog_type(grouping->catalog, rare->type);

	if (b->shape.text && !a->shape.layout)
		return common->public.count >= TEXT_RARITY * rare->public.count;
	return !a->is_class && !b->is_class &&
	       common->public.count >= RARITY * rare->public.count &&
	       shapes_akin(&a->shape, &b->shape);
}

/* Sets becomes[i] to the group that group i is to be counted in. An absorbed one is left empty. */
static void absorb_rare(const struct grouping *grouping, uint32_t *order, uint32_t *becomes)
{
	struct group *list = grouping->groups->list.items;
	const size_t count = grouping->groups->list.count;

	for (uint32_t i = 0; i < count; i++)
		order[i] = becomes[i] = i;
	qsort_r(order, count, sizeof(order[0]), compare_for_kin, (void *)grouping);
	for (size_t i = 0, first = 0; i < count; i++) {
		struct group *group = &list[order[i]];

		if (group->public.state != list[order[first]].public.state ||
		    catalog_type(grouping->catalog, group->type)->shape.size !=
			    catalog_type(grouping->catalog, list[order[first]].type)->shape.size)
			first = i;
		for (size_t kin = first;
		     kin < min_u64(i, first + KIN_EXAMINED) && group->public.count; kin++) {
			if (absorbs(grouping, &list[order[kin]], group)) {
				becomes[order[i]] = order[kin];
				list[order[kin]].public.count += group->public.count;
				group->public.count = 0;
			}
		}
	}
}

static struct plumber_error *note_held(struct grouping *grouping, struct group *group,
				       uint32_t node)
{
	const struct cell cell =
		cells_get(&grouping->scan->heap.cells, grouping->scan->fold->cells[node]);
	uint32_t type;

	TRY(catalog_classify(grouping->catalog, &cell, &type));
	for (uint32_t i = 0; i < group->held_type_count; i++)
		if (group->held_types[i] == type)
			return NULL;
	if (type != group->type)
		group->held_types[group->held_type_count++] = type;
	return NULL;
}

/* How far the blocks that a group holds have been looked at. */
struct examination {
	uint64_t count, last_size;
};

/* Under size classes the first blocks are all alike, so a few more of other sizes are taken. */
static bool is_worth_a_look(const struct examination *examination, uint64_t size)
{
	return examination->count < HELD_BLOCKS_EXAMINED ||
	       (examination->count < 2 * (uint64_t)HELD_BLOCKS_EXAMINED &&
		size != examination->last_size);
}

static struct plumber_error *add_up(struct grouping *grouping, const uint64_t *sizes,
				    const uint32_t *becomes)
{
	const struct fold *fold = grouping->scan->fold;
	struct group *list = grouping->groups->list.items;
	AUTO_FREE struct examination *examined =
		calloc(grouping->groups->list.count + 1, sizeof(*examined));

	if (!examined)
		return error_no_memory();
	for (uint32_t node = 0; node < fold->count; node++) {
		const uint32_t position = becomes[grouping->of_block[fold->heads[node]]];
		struct group *group = &list[position];

		group->public.blocks++;
		group->public.bytes += sizes[node];
		if (fold->heads[node] != node && group->held_type_count < HELD_TYPES &&
		    is_worth_a_look(&examined[position], sizes[node])) {
			examined[position].count++;
			examined[position].last_size = sizes[node];
			TRY(note_held(grouping, group, node));
		}
	}
	return NULL;
}

static int compare_for_report(const void *left, const void *right, void *list)
{
	const struct plumber_group *a = &((struct group *)list)[*(const uint32_t *)left].public;
	const struct plumber_group *b = &((struct group *)list)[*(const uint32_t *)right].public;

	return compare_u64(!a->count, !b->count) ?: compare_u64(a->state, b->state) ?:
	       compare_u64(b->bytes, a->bytes) ?: compare_u64(a->id, b->id);
}

/* Drops the empty groups, sorts the rest, and points each head at its group's new position. */
static struct plumber_error *put_in_order(struct grouping *grouping, uint32_t *order,
					  const uint32_t *becomes)
{
	const struct fold *fold = grouping->scan->fold;
	struct groups *groups = grouping->groups;
	const size_t count = groups->list.count;
	AUTO_FREE uint32_t *moved_to = calloc(count + 1, sizeof(uint32_t));
	struct group *sorted = calloc(count + 1, sizeof(*sorted));
	AUTO_FREE struct group *unsorted = sorted && moved_to ? groups->list.items : sorted;

	if (!sorted || !moved_to)
		return error_no_memory();
	qsort_r(order, count, sizeof(order[0]), compare_for_report, unsorted);
	groups->list.items = sorted;
	groups->list.capacity = count + 1;
	groups->list.count = 0;
	for (size_t i = 0; i < count && unsorted[order[i]].public.count; i++) {
		moved_to[order[i]] = (uint32_t)i;
		sorted[groups->list.count++] = unsorted[order[i]];
	}
	for (uint32_t node = 0; node < fold->count; node++)
		if (fold->heads[node] == node)
			grouping->of_block[node] = moved_to[becomes[grouping->of_block[node]]];
	return NULL;
}

static struct plumber_error *name_groups(struct grouping *grouping)
{
	size_t named[PLUMBER_REACHED + 1] = { 0 };

	vec_for_each(group, &grouping->groups->list) {
		const bool large = named[group->public.state]++ < NAMED_GROUP_LIMIT;

		if (large || grouping->scan->options.name_every_group)
			TRY(catalog_name(grouping->catalog, group->type));
		else
			TRY(catalog_name_plainly(grouping->catalog, group->type));
		group->held_type_count = large ? group->held_type_count : 0;
		for (uint32_t i = 0; i < group->held_type_count; i++)
			TRY(catalog_name(grouping->catalog, group->held_types[i]));

		const struct type *type = catalog_type(grouping->catalog, group->type);
		group->public.name = type->name;
		group->public.evidence = type->evidence;
		group->public.guess = type->guess;
	}
	return NULL;
}

struct plumber_error *groups_run(struct plumber_scan *scan)
{
	struct grouping grouping = { .scan = scan,
				     .groups = scan->groups = calloc(1, sizeof(struct groups)) };
	CLEANUP(reserve_free) struct reserve sizes = { 0 };

	if (!grouping.groups)
		return error_no_memory();
	TRY(catalog_get(scan, &grouping.catalog));
	TRY(fold_run(scan));
	TRY(reserve_whole(&grouping.groups->of_block, &scan->budget,
			  scan->fold->count * sizeof(uint32_t)));
	TRY(reserve_whole(&sizes, &scan->budget, scan->fold->count * sizeof(uint64_t)));
	grouping.of_block = grouping.groups->of_block.base;
	TRY(gather_heads(&grouping, sizes.base));

	const size_t count = grouping.groups->list.count;
	AUTO_FREE uint32_t *order = calloc(2 * count + 1, sizeof(uint32_t));
	if (!order)
		return error_no_memory();
	uint32_t *becomes = order + count;
	absorb_rare(&grouping, order, becomes);
	TRY(add_up(&grouping, sizes.base, becomes));
	TRY(put_in_order(&grouping, order, becomes));
	return name_groups(&grouping);
}

void groups_free(struct groups *groups)
{
	if (!groups)
		return;
	vec_for_each(group, &groups->list)
		free(group->holder);
	vec_free(&groups->list);
	reserve_free(&groups->of_block);
	free(groups);
}

const struct group *group_of(const struct plumber_scan *scan, uint32_t cell)
{
	const uint32_t *of_block = scan->groups->of_block.base;

	return &scan->groups->list
			.items[of_block[scan->fold->heads[ranked_before(scan->fold->lost, cell)]]];
}
