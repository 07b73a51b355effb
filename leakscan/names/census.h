/*
 * A quick look at who holds the live heap: a search outwards from the roots, which stops after
 * a fixed share of the blocks. `plumber owners` gives the exact answer, at several times the cost.
 */
#pragma once

#include "leakscan/names/groups.h"

struct census {
	char *owner;	      /* the root that leads to the most bytes, or NULL */
	uint64_t owner_bytes; /* roughly */
};

/* Also finds the holder of each of the first `groups` LEAKED groups. */
struct plumber_error *census_take(struct plumber_scan *scan, size_t groups, struct census *census);
void census_free(struct census *census);
