/* plumber why */
#include "cli/report/why.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	CLEANUP(job_close) struct job job = JOB_INIT(options);
	CLEANUP(why_free) struct why why = { 0 };

	TRY(job_open_output(&job));
	TRY(job_scan(&job, options->scan));
	TRY(why_find(job.scan, options->operands[0], &why));
	if (options->json)
		TRY(json_print_why(&job, &why));
	else
		text_print_why(&job, &why);
	*status = plumber_scan_complete(job.scan) ? EXIT_CLEAN : EXIT_INCOMPLETE;
	return job_deliver(&job);
}

const struct command why_command = {
	.name = "why",
	.id = COMMAND_WHY,
	.operands = "ADDR",
	.least_operands = 1,
	.most_operands = 1,
	.summary = "show the chains of pointers that keep a block alive",
	.run = run,
};
