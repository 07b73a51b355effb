/* plumber sample */
#include "cli/job.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	return error_new(ERROR_USAGE, "this build has no sample command");
}

const struct command sample_command = {
	.name = "sample",
	.id = COMMAND_SAMPLE,
	.finds_own_target = true,
	.summary = "scan services from cron, for a history or Prometheus",
	.run = run,
};
