/* plumber memory */
#include "cli/report/memory.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	CLEANUP(job_close) struct job job = JOB_INIT(options);
	AUTO_VEC arena_account_vec arenas = { 0 };
	struct scan_options scan = options->scan;

	scan.account_only = true;
	TRY(job_open_output(&job));
	TRY(job_scan(&job, scan));
	TRY(account_arenas(job.scan, &arenas));
	if (options->json)
		TRY(json_print_memory(&job, &arenas));
	else
		text_print_memory(&job, &arenas);
	*status = plumber_scan_complete(job.scan) ? EXIT_CLEAN : EXIT_INCOMPLETE;
	return job_deliver(&job);
}

const struct command memory_command = {
	.name = "memory",
	.id = COMMAND_MEMORY,
	.summary = "say where the resident memory is, and what malloc could give back",
	.run = run,
};
