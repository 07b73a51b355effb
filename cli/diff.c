/* plumber diff */
#include "cli/job.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	return error_new(ERROR_USAGE, "this build has no diff command");
}

const struct command diff_command = {
	.name = "diff",
	.id = COMMAND_DIFF,
	.operands = "A B",
	.least_operands = 2,
	.most_operands = 2,
	.finds_own_target = true,
	.summary = "rank what changed between two reports, cores or pids",
	.run = run,
};
