/* What keeps what alive: the reached blocks and their holders, with the firm links as edges. */
#pragma once

#include "leakscan/owners/dominators.h"
#include "leakscan/owners/holders.h"

/* The id of a block is its cell's number. Those of the holders follow the last cell's. */
struct plumber_error *retention_build(struct plumber_scan *scan, const holder_vec *holders,
				      struct digraph *digraph);
