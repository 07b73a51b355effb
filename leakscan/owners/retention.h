/* The dominator tree of a scan: the reached blocks and their holders, along firm links. */
#pragma once

#include "leakscan/owners/dominators.h"
#include "leakscan/owners/holders.h"

/* The id of a block is its cell's number. Those of the holders follow the last cell's. */
struct plumber_error *retention_find(struct plumber_scan *scan, const holder_vec *holders,
				     struct dominators *tree);
