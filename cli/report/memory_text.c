#include "cli/report/memory.h"

#include <inttypes.h>

#include "attach/base/units.h"

#define BRIEF_PARTS 4

static const struct {
	const char *name, *meaning, *style;
} parts[PART_COUNT] = {
	[PART_LEAKED] = { "leaked", "blocks that nothing points to", "31" },
	[PART_MAYBE_LEAKED] = { "maybe leaked", "blocks with only doubtful pointers", "33" },
	[PART_REACHED] = { "reached", "blocks in use", "32" },
	[PART_FREE_RESIDENT] = { "free", "freed, but kept by malloc", "36" },
	[PART_ALLOCATOR] = { "allocator", "malloc's headers and tables", "34" },
	[PART_STACKS] = { "stacks", "of threads, living or exited", "34" },
	[PART_ANONYMOUS] = { "anonymous", "globals and other private memory", "34" },
	[PART_SHARED] = { "shared", "writable shared mappings", "34" },
	[PART_FILES] = { "files", "code and other mapped files", "34" },
};

static const uint64_t *figures_of(const struct job *job)
{
	return job->target->content.residency.figures;
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void print_cgroup(FILE *out, const uint64_t *figures)
{
	fprintf(out, "its cgroup uses %s of a limit of %s (%.0f%%)",
		size_text(figures[FIGURE_CGROUP_USED]).text,
		size_text(figures[FIGURE_CGROUP_LIMIT]).text,
		percent(figures[FIGURE_CGROUP_USED], figures[FIGURE_CGROUP_LIMIT]));
}

void text_print_memory_brief(const struct job *job)
{
	const struct account *account = job->scan->account;
	const uint64_t *figures = figures_of(job);
	uint64_t left[PART_COUNT];
	FILE *out = job->out;

	memcpy(left, account->parts, sizeof(left));
	fprintf(out, "%s %s", size_text(account->rss).text,
		account->approximate ? "in the core" : "resident");
	for (size_t shown = 0; shown < BRIEF_PARTS; shown++) {
		size_t largest = 0;

		for (size_t part = 1; part < PART_COUNT; part++)
			largest = left[part] > left[largest] ? part : largest;
		if (left[largest] <= account->rss / 100)
			break;
		fprintf(out, "%s %s %s", shown ? "," : ":", size_text(left[largest]).text,
			parts[largest].name);
		left[largest] = 0;
	}
	fputc('\n', out);

	if (figures[FIGURE_SWAP])
		fprintf(out, "%s more in swap%s", size_text(figures[FIGURE_SWAP]).text,
			figures[FIGURE_CGROUP_LIMIT] ? "; " : "\n");
	if (figures[FIGURE_CGROUP_LIMIT]) {
		print_cgroup(out, figures);
		fputc('\n', out);
	}
}
