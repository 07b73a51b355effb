/* Which blocks came and went between two scans of one process. */
#pragma once

#include "leakscan/blocks.h"

struct turnover {
	struct plumber_total new_blocks, dead_blocks;
	/* A bit for each cell of the later scan that is a new block, or is free and held a block.
	 */
	uint64_t *cells;
};

/*
 * A block is the same one while its address, size and class are. The turnover is to be freed,
 * even on failure.
 */
struct plumber_error *turnover_find(struct plumber_scan *before, struct plumber_scan *after,
				    struct turnover *turnover);
/* For a block of the later scan that is known by other means to have replaced one of its size. */
void turnover_replace(struct turnover *turnover, const struct block *block);
void turnover_free(struct turnover *turnover);

/* Its class or its DWARF type, which is the scan's. NULL where there is only a guess. */
struct plumber_error *block_known_type(struct plumber_scan *scan, const struct block *block,
				       const char **type);
