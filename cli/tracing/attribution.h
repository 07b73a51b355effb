/* Matching what a watch saw allocated with what a scan then found. */
#pragma once

#include "cli/tracing/session.h"
#include "leakscan/blocks.h"
#include "leakscan/names/groups.h"

/* The blocks that one stack allocated for one group, or that are reachable. */
struct site {
	uint32_t group; /* its position in the scan's list */
	uint32_t trace;
	bool held; /* its blocks are not the heads of lost structures, but what those hold */
	struct plumber_total total;
	uint64_t seen; /* of those blocks, the ones that crossed no gap */
	source_frame_vec frames;
};

typedef VEC(struct site) site_vec;

struct site_span {
	const struct site *items;
	size_t count;
};

/* A zeroed one may be freed. */
struct attribution {
	const struct plumber_scan *scan;
	const struct session *session;
	site_vec lost;	  /* by group; heads first, then the most blocks first */
	site_vec growing; /* the largest first */
	VEC(struct conduct) conduct;

	/* LEAKED blocks, less the suppressed ones, by how their stack is known. */
	struct plumber_total seen, inferred, inherited, unexplained;
	uint64_t doubted; /* records at lost blocks that were left out */
};

struct plumber_error *attribution_make(struct attribution *attribution,
				       const struct plumber_scan *scan,
				       const struct session *session);
struct site_span attribution_of_group(const struct attribution *attribution,
				      const struct group *group);
/* How many of a group's structures have no stack of their own, and so inherit the others'. */
uint64_t attribution_heirs(const struct attribution *attribution, const struct group *group);
/* The block's own site; else for a head the commonest of its group; else NULL. */
const struct site *attribution_of_block(const struct attribution *attribution,
					const struct block *block, bool *inferred);
void attribution_free(struct attribution *attribution);
