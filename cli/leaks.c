/* plumber leaks */
#include "cli/report/leaks.h"
#include "attach/base/clock.h"
#include "attach/base/units.h"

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

	const uint64_t start = clock_now();
	TRY(census_take(job->scan, LEAKED_GROUPS_SHOWN, &findings->census));
	if (job->options->verbose)
		fprintf(stderr, "plumber: census %s\n", duration_text(clock_now() - start).text);
	TRY(diagnose(job, findings));
	if (job->options->json)
		return json_print_leaks(job, findings);
	text_print_leaks(job, findings);
	return NULL;
}

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	CLEANUP(job_close) struct job job = JOB_INIT(options);
	CLEANUP(findings_free) struct findings findings = { 0 };
	struct scan_options scan_options = options->scan;

	if (options->suppressions)
		TRY(suppressions_read(options->suppressions, &findings.suppressions));
	vec_for_each(rule, &findings.suppressions.rules)
		scan_options.name_every_group |= rule->pattern != NULL;
	TRY(job_scan(&job, scan_options));
	suppressions_apply(&findings.suppressions, job.scan);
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
