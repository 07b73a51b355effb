#include "leakscan/explore/top.h"

struct plumber_error *top_find(struct plumber_scan *scan, uint64_t count, struct shortlist *blocks)
{
	struct block_cursor cursor = blocks_in(scan, ANY_STATE & ~STATE_BIT(PLUMBER_FREE));

	*blocks = (struct shortlist){ &scan->budget, .limit = count };
	for (struct block block; blocks_next(&cursor, &block);)
		TRY(shortlist_offer(blocks, UINT64_MAX - block.size, block.address));
	shortlist_close(blocks);
	return NULL;
}

struct plumber_error *top_block_get(struct plumber_scan *scan, uint64_t address, uint64_t limit,
				    struct top_block *block)
{
	block->references = (struct shortlist){ &scan->budget, .limit = limit };
	TRY(location_find(scan, address, &block->location));

	const struct range object = { address, address + max_u64(block->location.block.size, 1) };
	TRY(references_offer(scan, object, &block->references));
	shortlist_close(&block->references);
	return NULL;
}

void top_block_free(struct top_block *block)
{
	location_free(&block->location);
	shortlist_free(&block->references);
}
