/* plumber leaks */
#include "cli/report/leaks.h"

/* Types and owners take several times as long as the scan, which is then worth asking for. */
#define QUICK_BREAKDOWN_BLOCKS 1000000

static enum exit_status status_of(const struct job *job, const struct suppressions *suppressions)
{
	const uint64_t leaked =
		job->scan->totals[PLUMBER_LEAKED].bytes - suppressions->leaked.bytes;

	if (!plumber_scan_complete(job->scan))
		return EXIT_INCOMPLETE;
	return leaked > job->options->fail_over && !job->options->classic ? EXIT_FOUND : EXIT_CLEAN;
}

static struct plumber_error *report(const struct job *job, struct findings *findings)
{
	if (job->options->dump_blocks) {
		text_print_blocks(job);
		return NULL;
	}

	TRY(findings_diagnose(job, findings));
	if (!job->options->json) {
		text_print_leaks(job, findings);
		return NULL;
	}
	if (job->options->full || job->scan->heap.cells.count <= QUICK_BREAKDOWN_BLOCKS)
		TRY(findings_break_down(job, BREAKDOWN_SHOWN, findings));
	return json_print_leaks(job, findings);
}

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	CLEANUP(job_close) struct job job = JOB_INIT(options);
	CLEANUP(findings_free) struct findings findings = { 0 };

	TRY(job_open_output(&job));
	TRY(findings_scan(&job, &findings));
	TRY(report(&job, &findings));
	*status = status_of(&job, &findings.suppressions);
	return job_deliver(&job);
}

const struct command leaks_command = {
	.name = "leaks",
	.id = COMMAND_LEAKS,
	.summary = "report the blocks that nothing points to (the default)",
	.run = run,
};
