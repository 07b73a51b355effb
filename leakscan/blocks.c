#include "leakscan/blocks.h"

#include "attach/base/workers.h"

#define CELLS_PER_TASK 65536
#define TALLY_BATCH 1024

/* False if the cell is no block. */
static bool verdict_state(unsigned verdict, enum plumber_state *state)
{
	switch (verdict) {
	case CELL_FREE:
		*state = PLUMBER_FREE;
		return true;
	case VERDICT_LEAKED:
		*state = PLUMBER_LEAKED;
		return true;
	case VERDICT_MAYBE:
	case VERDICT_MAYBE_STALE:
		*state = PLUMBER_MAYBE_LEAKED;
		return true;
	case VERDICT_REACHED:
		*state = PLUMBER_REACHED;
		return true;
	default:
		return false;
	}
}

static bool describe(const struct cells *cells, const struct cell *cell, struct block *block)
{
	const uint8_t verdict = cells->kinds[cell->number];

	*block = (struct block){ .address = cell->start,
				 .size = cell_size(cell),
				 .cell = cell->number,
				 .stale_link = verdict == VERDICT_MAYBE_STALE };
	return verdict_state(verdict, &block->state);
}

struct block_cursor blocks_in(const struct plumber_scan *scan, unsigned states)
{
	struct block_cursor cursor = { .cells = &scan->heap.cells, .end = scan->heap.cells.count };
	enum plumber_state state;

	for (unsigned verdict = 0; verdict < VERDICT_COUNT; verdict++)
		if (verdict_state(verdict, &state) && (states & STATE_BIT(state)))
			cursor.verdicts |= 1U << verdict;
	return cursor;
}

bool blocks_next(struct block_cursor *cursor, struct block *block)
{
	const struct cells *cells = cursor->cells;
	uint32_t number = cursor->next;

	while (number < cursor->end && !(cursor->verdicts >> cells->kinds[number] & 1))
		number++;
	if (number >= cursor->end)
		return false;

	cells_seek(cells, &cursor->last, number);
	cursor->next = number + 1;
	return describe(cells, &cursor->last, block);
}

bool blocks_find(const struct plumber_scan *scan, uint64_t address, struct block *block)
{
	struct cell cell;

	return cells_find(&scan->heap.cells, address, &cell) &&
	       describe(&scan->heap.cells, &cell, block) &&
	       address - block->address < max_u64(block->size, 1);
}

struct tally {
	const struct cells *cells;
	_Atomic uint64_t blocks[VERDICT_COUNT], bytes[VERDICT_COUNT];
};

/* The cells from `first` up to `end` are of one region, and do not include its last. */
static void tally_batch(const struct cells *cells, const struct region *region, uint32_t first,
			uint32_t end, struct plumber_total *totals)
{
	uint64_t starts[TALLY_BATCH + 1 + STARTS_OVERRUN];

	cells_list_starts(cells, first, end - first + 1, starts);
	for (uint32_t number = first; number < end; number++) {
		const struct cell cell = { region, number, starts[number - first] };
		struct plumber_total *total = &totals[cells->kinds[number]];

		total->blocks++;
		total->bytes += starts[number - first + 1] - cell.start - cell_overhead(&cell);
	}
}

static void tally_cells(void *context, size_t task, unsigned worker)
{
	struct tally *tally = context;
	const struct cells *cells = tally->cells;
	const uint64_t end = min_u64((task + 1) * CELLS_PER_TASK, cells->count);
	uint32_t next = (uint32_t)(task * CELLS_PER_TASK);
	struct plumber_total totals[VERDICT_COUNT] = { 0 };

	for (const struct region *region = cells_get(cells, next).region; next < end;) {
		const uint32_t first = next;

		next = (uint32_t)min_u64(min_u64(first + TALLY_BATCH, region->last_cell), end);
		tally_batch(cells, region, first, next, totals);
		if (next == region->last_cell) {
			region++;
			next++;
		}
	}
	for (size_t verdict = 0; verdict < VERDICT_COUNT; verdict++) {
		tally->blocks[verdict] += totals[verdict].blocks;
		tally->bytes[verdict] += totals[verdict].bytes;
	}
}

void tally_run(struct plumber_scan *scan)
{
	struct tally tally = { .cells = &scan->heap.cells };
	enum plumber_state state;

	workers_run(scan->options.public.jobs,
		    (tally.cells->count + CELLS_PER_TASK - 1) / CELLS_PER_TASK, tally_cells,
		    &tally);
	for (unsigned verdict = 0; verdict < VERDICT_COUNT; verdict++) {
		if (verdict_state(verdict, &state)) {
			scan->totals[state].blocks += tally.blocks[verdict];
			scan->totals[state].bytes += tally.bytes[verdict];
		}
	}
}
