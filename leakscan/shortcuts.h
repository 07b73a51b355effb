/*
 * Marking a long list is one cache miss after another. So every so many cells is taken as an
 * anchor, and walks from all anchors at once, whose misses overlap, find the anchors that each
 * leads to. A marker that takes those shortcuts works on many stretches of the list at a time.
 */
#pragma once

#include "leakscan/graph.h"

/* A prime, so as not to fall in step with a program that allocates in a pattern. */
#define ANCHOR_SPACING 61
#define SHORTCUTS_PER_ANCHOR 4

/* Some of the anchors that one leads to, filled up with itself. */
struct shortcuts {
	uint32_t to[SHORTCUTS_PER_ANCHOR];
};

struct marker;

static inline bool is_anchor(uint32_t cell)
{
	return cell % ANCHOR_SPACING == 0;
}

/* Fills `table` for each anchor, by links that the pass follows, through unmarked cells. */
struct plumber_error *shortcuts_find(const struct marker *marker, struct reserve *table);
