#include "leakscan/shortcuts.h"

#include "attach/base/workers.h"
#include "leakscan/mark.h"

#define ANCHORS_PER_TASK 256
#define WALKS (4 * ANCHORS_PER_TASK)
#define FOOTPRINTS 8192
/* Footprints fade, so only this ends a walk in a long cycle. A doubly linked list takes half. */
#define STEPS_PER_TASK (4 * ANCHORS_PER_TASK * ANCHOR_SPACING)
/* The rest of a table's links would only crowd the other walks out. */
#define LINKS_PER_STEP 16

struct survey {
	const struct marker *marker;
	struct shortcuts *table;
	uint32_t anchors;
};

struct walk {
	uint32_t anchor, previous, cell;
};

struct walks {
	struct walk items[WALKS];
	size_t count;
};

/* The latest are kept: they are the farthest, where the first may be what a node holds. */
static void add_shortcut(struct shortcuts *shortcuts, uint32_t anchor)
{
	memmove(shortcuts->to + 1, shortcuts->to, sizeof(shortcuts->to) - sizeof(anchor));
	shortcuts->to[0] = anchor;
}

/* False if this anchor's walks seem to have been here lately. A mistake only loses time. */
static bool leave_footprint(uint16_t *trail, uint32_t anchor, uint32_t cell)
{
	const uint64_t hash = mix_u64((uint64_t)anchor << 32 | cell);
	const uint16_t before = trail[hash % FOOTPRINTS];

	trail[hash % FOOTPRINTS] = (uint16_t)(hash >> 48);
	return before != hash >> 48;
}

static void branch_out(const struct survey *survey, struct walk walk, uint16_t *trail,
		       struct walks *next)
{
	const struct marker *marker = survey->marker;
	const struct links links = links_of_cell(marker->graph, walk.cell);
	const size_t count = min_u64((size_t)(links.end - links.first), LINKS_PER_STEP);

	if (count && is_anchor(walk.cell) && walk.cell != walk.previous) {
		add_shortcut(&survey->table[walk.anchor], walk.cell);
		return;
	}
	for (size_t i = 0; i < count && next->count < WALKS; i++) {
		const struct link link = links.first[i];
		const uint32_t cell = link_cell(link);

		if (!link_is_to_cell(link) || link_kind(link) > marker->most_doubtful ||
		    cell == walk.previous || !leave_footprint(trail, walk.anchor, cell))
			continue;
		__builtin_prefetch(&marker->verdicts[cell]);
		graph_prefetch_cell(marker->graph, cell);
		next->items[next->count++] = (struct walk){ walk.anchor, walk.cell, cell };
	}
}

/* Keeps the walks that are at unmarked cells, and starts fetching the links of those. */
static void keep_unmarked(const struct marker *marker, const struct walks *all, struct walks *kept)
{
	kept->count = 0;
	for (const struct walk *walk = all->items; walk < all->items + all->count; walk++) {
		if (is_unmarked(marker->verdicts[walk->cell])) {
			__builtin_prefetch(links_of_cell(marker->graph, walk->cell).first);
			kept->items[kept->count++] = *walk;
		}
	}
}

static void walk_from_anchors(void *context, size_t task, unsigned worker)
{
	const struct survey *survey = context;
	const uint32_t first = (uint32_t)task * ANCHORS_PER_TASK;
	const uint32_t end = (uint32_t)min_u64(first + ANCHORS_PER_TASK, survey->anchors);
	struct walks walks, next = { .count = 0 };
	uint16_t trail[FOOTPRINTS] = { 0 };

	for (uint32_t anchor = first; anchor < end; anchor++) {
		const uint32_t cell = anchor * ANCHOR_SPACING;

		for (size_t i = 0; i < SHORTCUTS_PER_ANCHOR; i++)
			survey->table[anchor].to[i] = cell;
		next.items[next.count++] = (struct walk){ anchor, cell, cell };
	}
	for (size_t steps = 0; next.count && steps < STEPS_PER_TASK; steps += walks.count) {
		keep_unmarked(survey->marker, &next, &walks);
		next.count = 0;
		for (size_t i = 0; i < walks.count; i++)
			branch_out(survey, walks.items[i], trail, &next);
	}
}

struct plumber_error *shortcuts_find(const struct marker *marker, struct reserve *table)
{
	const uint32_t anchors =
		(marker->graph->cells->count + ANCHOR_SPACING - 1) / ANCHOR_SPACING;

	TRY(reserve_whole(table, marker->budget, anchors * sizeof(struct shortcuts)));

	struct survey survey = { marker, table->base, anchors };
	workers_run(marker->workers, (anchors + ANCHORS_PER_TASK - 1) / ANCHORS_PER_TASK,
		    walk_from_anchors, &survey);
	return NULL;
}
