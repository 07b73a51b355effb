/* What the graph alone says about a block. */
#pragma once

#include "leakscan/scan.h"

struct shape {
	uint64_t size;	 /* usable; 0 where it is no part of the identity */
	uint64_t layout; /* bit i: word i is a pointer */
	uint64_t first;	 /* its first word, if that points into a module */
	bool text;
};

struct shape shape_of(const struct plumber_scan *scan, const struct cell *cell);
