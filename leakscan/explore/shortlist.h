/* The best few of any number of candidates, in memory for only twice that few. */
#pragma once

#include "attach/base/reserve.h"
#include "attach/base/vec.h"

#define SHORTLIST_ALL UINT64_MAX

/* The lowest rank is the best, and among equals the lowest id. */
struct candidate {
	uint64_t rank, id;
};

/* The caller sets the first two fields, and zeroes the rest. */
struct shortlist {
	struct budget *budget;
	uint64_t limit; /* above 0 */

	VEC(struct candidate) best; /* in order, and within the limit, once it is closed */
	uint64_t offered;
	uint64_t charged;
};

struct plumber_error *shortlist_offer(struct shortlist *list, uint64_t rank, uint64_t id);
void shortlist_close(struct shortlist *list);
/* Accepts a zeroed one. */
void shortlist_free(struct shortlist *list);

static inline uint64_t shortlist_omitted(const struct shortlist *list)
{
	return list->offered - list->best.count;
}
