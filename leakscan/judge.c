/* The verdicts: passes of marking, each of which trusts more links than the last. */
#include "leakscan/below_stack.h"
#include "leakscan/caveats.h"
#include "leakscan/ends.h"
#include "leakscan/idioms.h"

static void replace_verdicts(struct cells *cells, uint8_t old, enum verdict verdict)
{
	const uint8_t *end = cells->kinds + cells->count;

	for (uint8_t *at = cells->kinds; (at = memchr(at, old, (size_t)(end - at))); at++)
		*at = (uint8_t)verdict;
}

struct plumber_error *judge_run(struct plumber_scan *scan)
{
	CLEANUP(marker_free) struct marker marker = { 0 };
	struct cells *cells = &scan->heap.cells;

	if (!cells->count)
		return NULL;
	progress_begin(scan->options.progress, "marking", 0);
	TRY(marker_init(&marker, scan));

	mark_pass(&marker, LINK_IDIOM, VERDICT_REACHED);
	if (below_stack_revive(scan, &marker))
		mark_pass(&marker, LINK_IDIOM, VERDICT_REACHED);
	if (!scan_has_flag(scan, PLUMBER_SCAN_STRICT) && idioms_recognise(&marker, scan->target))
		mark_pass(&marker, LINK_IDIOM, VERDICT_REACHED);

	replace_verdicts(cells, CELL_UNSURE, VERDICT_PENDING);
	mark_pass(&marker, LINK_TAGGED, VERDICT_MAYBE);
	/* Nothing tells the dead frames on such a stack from the rest, so it proves nothing. */
	for (enum verdict from = VERDICT_REACHED; below_stack_revive_vanished(scan, &marker, from);
	     from = VERDICT_MAYBE)
		mark_pass(&marker, LINK_TAGGED, VERDICT_MAYBE);
	mark_pass(&marker, LINK_HEADER, VERDICT_MAYBE_STALE);
	ends_doubt_empty_arrays(scan->target, cells);

	TRY(caveats_on_omissions(scan));
	if (warnings_worst(&scan->warnings) == IMPACT_ROOTS_MISSING) {
		replace_verdicts(cells, VERDICT_LEAKED, VERDICT_MAYBE);
		replace_verdicts(cells, VERDICT_MAYBE_STALE, VERDICT_MAYBE);
	}
	return NULL;
}
