/* plumber types */
#include "cli/report/types.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	CLEANUP(job_close) struct job job = JOB_INIT(options);
	CLEANUP(inventory_free) struct inventory inventory = { 0 };

	TRY(job_open_output(&job));
	TRY(job_scan(&job, options->scan));
	TRY(inventory_take(job.scan, &inventory));
	TRY((options->json ? json_print_types : text_print_types)(&job, &inventory));
	*status = plumber_scan_complete(job.scan) ? EXIT_CLEAN : EXIT_INCOMPLETE;
	return job_deliver(&job);
}

const struct command types_command = {
	.name = "types",
	.id = COMMAND_TYPES,
	.summary = "list the whole heap by what its blocks are",
	.run = run,
};
