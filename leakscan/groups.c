/* Lost blocks, gathered by state and size. */
#include <inttypes.h>

#include "leakscan/blocks.h"

/* An open-addressed index into scan->groups. A slot holds a position plus one. */
struct index {
	uint32_t *slots;
	size_t size;
};

static void index_free(struct index *index)
{
	free(index->slots);
}

/* Made of nothing that changes between runs or hosts. */
uint64_t group_id_of(const struct block *block)
{
	return mix_u64(block->size);
}

static uint32_t *find_slot(const struct plumber_scan *scan, const struct index *index, uint64_t id,
			   enum plumber_state state)
{
	for (size_t at = id + state;; at++) {
		uint32_t *slot = &index->slots[at & (index->size - 1)];
		const struct plumber_group *group = *slot ? &scan->groups.items[*slot - 1] : NULL;

		if (!group || (group->id == id && group->state == state))
			return slot;
	}
}

static struct plumber_error *grow(const struct plumber_scan *scan, struct index *index)
{
	free(index->slots);
	index->size = index->size ? 2 * index->size : 256;
	index->slots = calloc(index->size, sizeof(index->slots[0]));
	if (!index->slots)
		return error_no_memory();
	for (uint32_t i = 0; i < scan->groups.count; i++)
		*find_slot(scan, index, scan->groups.items[i].id, scan->groups.items[i].state) =
			i + 1;
	return NULL;
}

static struct plumber_error *start_group(struct plumber_scan *scan, const struct block *block)
{
	char *name;

	TRY(vec_push(&scan->groups, (struct plumber_group){ .id = group_id_of(block),
							    .state = block->state,
							    .example = block->address }));
	if (asprintf(&name, "%" PRIu64 "-byte block", block->size) < 0)
		return error_no_memory();
	vec_last(&scan->groups)->name = name;
	return NULL;
}

static int compare_groups(const void *left, const void *right)
{
	const struct plumber_group *a = left, *b = right;

	return compare_u64(a->state, b->state) ?: compare_u64(b->bytes, a->bytes) ?: compare_u64(a->id, b->id);
}

struct plumber_error *groups_run(struct plumber_scan *scan)
{
	struct block_cursor cursor = blocks_in(scan, LOST_STATES);
	CLEANUP(index_free) struct index index = { 0 };
	struct block block;

	while (blocks_next(&cursor, &block)) {
		if (2 * scan->groups.count >= index.size)
			TRY(grow(scan, &index));

		uint32_t *slot = find_slot(scan, &index, group_id_of(&block), block.state);
		if (!*slot) {
			TRY(start_group(scan, &block));
			*slot = (uint32_t)scan->groups.count;
		}

		struct plumber_group *group = &scan->groups.items[*slot - 1];
		group->count++;
		group->blocks++;
		group->bytes += block.size;
	}
	vec_sort(&scan->groups, compare_groups);
	return NULL;
}
