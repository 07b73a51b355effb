#include "cli/report/text.h"

#include <inttypes.h>

#include "attach/base/units.h"
#include "cli/report/escape.h"
#include "cli/report/words.h"

/* Without --all. */
#define LEAKED_GROUPS_SHOWN 10
#define MAYBE_GROUPS_SHOWN 3
#define EXAMPLE_BYTES (8 * WORD)

#define BOLD "1"
#define RED "1;31"
#define YELLOW "33"

static void print_styled(FILE *out, bool color, const char *style, const char *text)
{
	if (color && style)
		fprintf(out, "\033[%sm%s\033[0m", style, text);
	else
		fputs(text, out);
}

static void print_state(const struct job *job, enum plumber_state state)
{
	static const char *const styles[PLUMBER_REACHED + 1] = {
		[PLUMBER_LEAKED] = RED, [PLUMBER_MAYBE_LEAKED] = YELLOW
	};

	print_styled(job->out, job->color, styles[state], state_word(state));
}

void text_print_banner(const struct job *job, const char *banner)
{
	print_styled(job->out, job->color, BOLD, banner);
	fputc('\n', job->out);
}

/* Those that make the result incomplete come first. */
static void print_warnings(FILE *out, bool color, const warning_vec *warnings)
{
	for (int grave = true; grave >= false; grave--) {
		vec_for_each(warning, warnings) {
			if ((warning->impact != IMPACT_NONE) != grave)
				continue;
			print_styled(out, color, grave ? RED : YELLOW,
				     grave ? "INCOMPLETE: " : "warning: ");
			print_escaped(out, warning->public.message);
			fputc('\n', out);
		}
	}
}

void text_print_header(const struct job *job)
{
	const struct plumber_scan *scan = job->scan;
	const struct plumber_target *target = job->target;
	FILE *out = job->out;

	print_warnings(out, job->color, &scan->warnings);
	fprintf(out, "%s %d, ", target->ops->hold ? "process" : "core of process", target->pid);
	print_escaped(out, target->exe ?: "an unknown program");
	fprintf(out, ", %zu thread%s, %s malloc\n", scan->thread_count, plural(scan->thread_count),
		heap_allocator_name(&scan->heap));
	fprintf(out, "scanned %s in %s", size_text(scan->bytes_read).text,
		duration_text(scan->total_ns).text);
	if (target->ops->hold)
		fprintf(out, ", of which it was paused for %s", duration_text(scan->pause_ns).text);
	fputc('\n', out);
}

static void print_block(const struct job *job, const struct block *block, uint64_t limit)
{
	print_state(job, block->state);
	fprintf(job->out, " %" PRIu64 " bytes at 0x%016" PRIx64 "\n", block->size, block->address);
	if (block->stale_link)
		fputs("    # held only by what is probably a stale link of malloc's\n", job->out);
	if (!options_show_contents(job->options))
		return;

	const uint64_t shown = words_print(job->out, job->scan, block, limit);
	if (shown < min_u64(block->size, limit))
		fputs("    # the contents can no longer be read\n", job->out);
	else if (shown < block->size)
		fprintf(job->out, "    # and %" PRIu64 " bytes more\n", block->size - shown);
}

static void print_groups(const struct job *job, enum plumber_state state, size_t limit)
{
	struct plumber_total hidden = { 0 };
	size_t seen = 0;

	vec_for_each(group, &job->scan->groups) {
		struct block example;

		if (group->state != state)
			continue;
		if (seen++ >= limit) {
			hidden.blocks += group->blocks;
			hidden.bytes += group->bytes;
			continue;
		}
		fprintf(job->out, "# %016" PRIx64 "  %" PRIu64 " x ", group->id, group->count);
		print_escaped(job->out, group->name);
		fprintf(job->out, ", %" PRIu64 " bytes\n", group->bytes);
		if (blocks_find(job->scan, group->example, &example))
			print_block(job, &example, EXAMPLE_BYTES);
	}
	if (seen > limit)
		fprintf(job->out, "# and %zu smaller %s group%s, of %s; --all shows every block\n",
			seen - limit, state_word(state), plural(seen - limit),
			size_text(hidden.bytes).text);
}

void text_print_leaks(const struct job *job)
{
	text_print_header(job);
	if (warnings_worst(&job->scan->warnings) == IMPACT_ROOTS_MISSING)
		fputs("with roots missing no block is certain to be lost, so those that seem to be "
		      "count as maybe leaked\n",
		      job->out);
	text_print_banner(job, "==== LEAKS ====");
	if (job->options->all) {
		struct block_cursor cursor = blocks_in(job->scan, LOST_STATES);

		for (struct block block; !ferror(job->out) && blocks_next(&cursor, &block);)
			print_block(job, &block, UINT64_MAX);
	} else {
		print_groups(job, PLUMBER_LEAKED, LEAKED_GROUPS_SHOWN);
		print_groups(job, PLUMBER_MAYBE_LEAKED, MAYBE_GROUPS_SHOWN);
	}

	text_print_banner(job, "==== SUMMARY ====");
	for (enum plumber_state state = PLUMBER_FREE; state <= PLUMBER_REACHED; state++) {
		const struct plumber_total total = job->scan->totals[state];

		fprintf(job->out, "%" PRIu64 " bytes in %" PRIu64 " blocks ", total.bytes,
			total.blocks);
		print_state(job, state);
		fputc('\n', job->out);
	}
}

void text_print_blocks(const struct job *job)
{
	struct block_cursor cursor = blocks_in(job->scan, ANY_STATE);

	print_warnings(stderr, false, &job->scan->warnings);
	for (struct block block; !ferror(job->out) && blocks_next(&cursor, &block);)
		fprintf(job->out, "0x%016" PRIx64 " 0x%" PRIx64 " %s\n", block.address, block.size,
			state_word(block.state));
}

static void print_damage(const struct job *job, const struct damage *damage)
{
	FILE *out = job->out;

	print_styled(out, job->color, RED, damage_name(damage->kind));
	fprintf(out, " at 0x%016" PRIx64 ": %s\n", damage->address, damage_meaning(damage->kind));
	if (!range_empty(damage->culprit))
		fprintf(out,
			"    # the likely culprit is the block before it: %" PRIu64
			" bytes at 0x%016" PRIx64 "\n",
			range_size(damage->culprit), damage->culprit.start);
	if (!options_show_contents(job->options) || !damage->written_size)
		return;

	/* An overflow reads best in the offsets of the block that it came from. */
	fputs("    # what was written:\n", out);
	for (size_t at = 0; at + WORD <= damage->written_size; at += WORD)
		words_print_one(out, job->scan, range_size(damage->culprit) + at,
				load_u64(damage->written + at));
}

void text_print_check(const struct job *job)
{
	const struct plumber_scan *scan = job->scan;
	uint64_t blocks = 0;

	text_print_header(job);
	text_print_banner(job, "==== DAMAGE ====");
	vec_for_each(damage, &scan->heap.damage)
		print_damage(job, damage);
	for (size_t state = 0; state < ARRAY_SIZE(scan->totals); state++)
		blocks += scan->totals[state].blocks;
	text_print_banner(job, "==== SUMMARY ====");
	fprintf(job->out, "%zu damaged in %" PRIu64 " blocks checked\n", scan->heap.damage.count,
		blocks);
}

void text_print_snapshot(FILE *out, const struct plumber_target *target, const char *path,
			 uint64_t bytes)
{
	print_warnings(out, false, &target->warnings);
	fprintf(out, "saved %s of process %d, which was paused for %s, to ", size_text(bytes).text,
		target->pid, duration_text(target->pause_ns).text);
	print_escaped(out, path);
	fputc('\n', out);
}
