#include <inttypes.h>

#include "attach/base/escape.h"
#include "cli/report/owners.h"
#include "cli/report/text.h"
#include "cli/report/why.h"
#include "cli/report/words.h"

static void print_block(FILE *out, const struct named_block *named)
{
	fprintf(out, "%s block of %" PRIu64 " bytes at %#" PRIx64, state_word(named->block.state),
		named->block.size, named->block.address);
	if (named->name) {
		fputs(": ", out);
		text_print_name(out, named->name, named->guess);
	}
	fputc('\n', out);
}

static void print_step(FILE *out, const struct step *step, bool first)
{
	static const char *const doubts[LINK_HEADER + 1] = {
		[LINK_INTERIOR] = "points inside it",
		[LINK_PAST_END] = "points just past its end",
		[LINK_TAGGED] = "a tagged pointer",
		[LINK_END_OF_PREVIOUS] = "probably the end of the block before it",
		[LINK_HEADER] = "probably a stale link of malloc's",
	};

	if (first)
		fprintf(out, "%13s", "");
	else
		fprintf(out, "    +0x%-6" PRIx64, step->offset);
	fprintf(out, " -> %#" PRIx64 ", %" PRIu64 " bytes: ", step->address, step->size);
	text_print_name(out, step->name, step->guess);
	if (doubts[step->kind])
		fprintf(out, "\t// %s", doubts[step->kind]);
	fputc('\n', out);
}

static void print_chain(FILE *out, const struct chain *chain)
{
	fputs(chain->firm ? "held by " : "perhaps held by ", out);
	text_print_root(out, &chain->root, true);
	if (chain->expression) {
		fputs(", as ", out);
		print_escaped(out, chain->expression);
	}
	fputc('\n', out);
	for (size_t i = 0; i < chain->step_count; i++) {
		if (i == CHAIN_STEP_LIMIT / 2 && chain->length > chain->step_count)
			fprintf(out, "%14s... %" PRIu64 " more\n", "",
				chain->length - chain->step_count);
		print_step(out, &chain->steps[i], i == 0);
	}
}

static void print_area(FILE *out, const struct why *why)
{
	if (why->variable) {
		print_escaped(out, why->variable);
		fprintf(out, ", at %#" PRIx64 ", points to no block\n", why->address);
		return;
	}
	fprintf(out, "0x%" PRIx64 " is in no block: ", why->address);
	if (why->root.owner) {
		fputs("it is in ", out);
		text_print_root(out, &why->root, true);
	} else if (strcmp(why->area, "allocator") == 0) {
		fputs("it is malloc's own, such as a header or space not yet handed out", out);
	} else {
		fputs("nothing is mapped there", out);
	}
	fputc('\n', out);
}

static void print_verdict(FILE *out, const struct why *why)
{
	const struct block *block = &why->subject.block;

	if (block->state == PLUMBER_FREE)
		fputs("it is not allocated, so a pointer to it is dangling\n", out);
	else if (block->state == PLUMBER_LEAKED)
		fputs("no chain of pointers leads to it from a root\n", out);
	else if (!why->chains.count)
		fputs("no chain of pointers was seen, but the scan cannot be sure that it is lost\n",
		      out);

	if (why->has_head && why->head.block.address == block->address) {
		fputs("it is the head of its structure\n", out);
	} else if (why->has_head) {
		fputs("the head of its structure is a ", out);
		print_block(out, &why->head);
	}
}

void text_print_why(const struct job *job, const struct why *why)
{
	FILE *out = job->out;

	text_print_header(job);
	text_print_banner(job, "==== WHY ====");
	if (!why->has_subject) {
		print_area(out, why);
		return;
	}
	if (why->variable) {
		print_escaped(out, why->variable);
		fputs(" points to a ", out);
	} else if (why->address != why->subject.block.address) {
		fprintf(out, "%#" PRIx64 " is %" PRIu64 " bytes into a ", why->address,
			why->address - why->subject.block.address);
	}
	print_block(out, &why->subject);
	print_verdict(out, why);
	vec_for_each(chain, &why->chains)
		print_chain(out, chain);
}
