#include "leakscan/below_stack.h"

#include "attach/unwind.h"

struct context_search {
	const struct plumber_target *target;
	struct range below;
	bool found;
};

static bool holds_unmarked(const struct marker *marker, const struct span *span)
{
	const struct links links = links_of_span(marker->graph, span);

	for (const struct link *link = links.first; link < links.end; link++)
		if (link_is_to_cell(*link) && is_unmarked(marker->verdicts[link_cell(*link)]))
			return true;
	return false;
}

/* A signal frame and a ucontext_t both keep the saved rsp just before the saved rip. */
static void find_saved_context(struct context_search *search, struct links links)
{
	for (const struct link *link = links.first; link + 1 < links.end; link++) {
		if (!range_has(search->below, link_bits(link[0])))
			continue;

		const struct mapping *code =
			mappings_find(&search->target->mappings, link_bits(link[1]));
		search->found |= code && (code->flags & MAPPING_EXECUTE);
	}
}

static bool context_saved_below(const struct plumber_scan *scan, const struct stack *stack)
{
	struct context_search search = {
		.target = scan->target,
		.below = { stack->range.start, stack->thread->registers.rsp - RED_ZONE },
	};

	vec_for_each(span, &scan->graph.spans)
		if (span->role != SPAN_BELOW_STACK)
			find_saved_context(&search, links_of_span(&scan->graph, span));
	return search.found;
}

static bool may_have_changed_stacks(const struct plumber_scan *scan, const struct stack *stack)
{
	const struct saved_memory memory = graph_as_memory(&scan->graph);
	const enum unwind_end end = unwind_thread(scan->target, stack->thread, memory);

	return end == UNWIND_NO_FILE ? context_saved_below(scan, stack) : end == UNWIND_ELSEWHERE;
}

bool below_stack_revive(struct plumber_scan *scan, const struct marker *marker)
{
	struct span *const spans = scan->graph.spans.items;
	bool revived = false;

	for (size_t first = 0, end; first < scan->graph.spans.count; first = end) {
		const uint32_t owner = spans[first].owner;
		bool matters = false;

		for (end = first; end < scan->graph.spans.count &&
				  spans[end].role == SPAN_BELOW_STACK && spans[end].owner == owner;
		     end++)
			matters |= holds_unmarked(marker, &spans[end]);
		if (matters && may_have_changed_stacks(scan, &scan->stacks.items[owner])) {
			for (size_t i = first; i < end; i++)
				spans[i].role = PLUMBER_ROOT_STACK;
			revived = true;
		}
		end = max_u64(end, first + 1);
	}
	return revived;
}
