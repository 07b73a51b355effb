/* Lost structures: each lost block belongs to a head that no other lost structure points to. */
#pragma once

#include "leakscan/scan.h"

struct fold {
	uint32_t count;		  /* of lost blocks, which are numbered in address order */
	struct ranked_word *lost; /* a bit for each cell */
	uint32_t *cells, *heads;  /* of each: its cell, and the number of its head */
	struct reserve lost_memory, cells_memory, heads_memory;
};

/* Fills in scan->fold. */
struct plumber_error *fold_run(struct plumber_scan *scan);
void fold_free(struct fold *fold);

/* False unless the cell is LEAKED or MAYBE_LEAKED. A head is its own. */
bool fold_head_of(const struct plumber_scan *scan, uint32_t cell, uint32_t *head);
