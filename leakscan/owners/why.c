#include "leakscan/owners/why.h"

#include "attach/variables.h"
#include "leakscan/names/catalog.h"
#include "leakscan/names/fold.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"

static bool parse_address(const char *text, uint64_t *address)
{
	const char *digits = strncasecmp(text, "0x", 2) ? text : text + 2;
	const size_t length = strspn(digits, HEX_DIGITS);

	*address = strtoull(digits, NULL, 16);
	return length && !digits[length] && length - strspn(digits, "0") <= 2 * WORD;
}

static struct plumber_error *name_block(struct plumber_scan *scan, uint32_t cell,
					struct named_block *named)
{
	return catalog_name_block(scan, cell, &named->name, &named->guess);
}

static struct plumber_error *explain_block(struct plumber_scan *scan, struct why *why)
{
	const enum plumber_state state = why->subject.block.state;
	const uint32_t cell = cells_before(&scan->heap.cells, why->subject.block.address);
	uint32_t head;

	if (state == PLUMBER_FREE)
		return NULL;
	if (state != PLUMBER_LEAKED)
		TRY(chains_find(scan, cell, &why->chains));
	why->has_head =
		!why->chains.count && fold_head_of(scan, cell, &head) &&
		blocks_find(scan, cells_get(&scan->heap.cells, head).start, &why->head.block);
	if (why->has_head)
		TRY(name_block(scan, head, &why->head));
	return name_block(scan, cell, &why->subject);
}

static struct plumber_error *explain_area(struct plumber_scan *scan, struct why *why)
{
	if (!mappings_find(&scan->target->mappings, why->address)) {
		why->area = "unmapped";
	} else if (!why->variable && (cells_region(&scan->heap.cells, why->address) ||
				      ranges_have(&scan->heap.owned, why->address))) {
		why->area = "allocator";
	} else {
		TRY(origin_describe(scan, (struct origin){ .address = why->address }, &why->root));
		why->area = why->root.kind;
	}
	return NULL;
}

static bool first_block_of(const struct plumber_scan *scan, struct range variable,
			   struct block *block)
{
	const struct graph *graph = &scan->graph;

	vec_for_each(span, &graph->spans) {
		const struct range overlap = range_overlap(span->range, variable);

		for (uint64_t at = align_up(overlap.start, WORD);
		     graph->cells->count && at < overlap.end; at += WORD)
			if (blocks_find(scan, graph_pointer_at(graph, at), block))
				return true;
	}
	return false;
}

struct plumber_error *why_find(struct plumber_scan *scan, const char *operand, struct why *why)
{
	struct variable variable;

	if (variables_find(scan->target, operand, &variable)) {
		why->variable = operand;
		why->address = variable.range.start;
		why->has_subject = first_block_of(scan, variable.range, &why->subject.block);
	} else if (parse_address(operand, &why->address)) {
		why->has_subject = blocks_find(scan, why->address, &why->subject.block);
	} else {
		return error_new(ERROR_USAGE,
				 "'%s' is neither an address nor a global in the target's symbols; "
				 "give an address in hex",
				 operand);
	}
	return why->has_subject ? explain_block(scan, why) : explain_area(scan, why);
}

void why_free(struct why *why)
{
	chains_free(&why->chains);
	origin_name_free(&why->root);
}
