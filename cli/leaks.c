/* plumber leaks */
#include "cli/report/json.h"
#include "cli/report/text.h"

static enum exit_status status_of(const struct job *job)
{
	if (!plumber_scan_complete(job->scan))
		return EXIT_INCOMPLETE;
	if (job->options->classic)
		return EXIT_CLEAN;
	return job->scan->totals[PLUMBER_LEAKED].bytes > job->options->fail_over ? EXIT_FOUND
										 : EXIT_CLEAN;
}

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	CLEANUP(job_close) struct job job = JOB_INIT(options);

	TRY(job_scan(&job, options->scan));
	if (options->json)
		TRY(json_print_leaks(&job));
	else if (options->dump_blocks)
		text_print_blocks(&job);
	else
		text_print_leaks(&job);
	*status = status_of(&job);
	return job_deliver(&job);
}

const struct command leaks_command = {
	.name = "leaks",
	.id = COMMAND_LEAKS,
	.summary = "report the blocks that nothing points to (the default)",
	.run = run,
};
