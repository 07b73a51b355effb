/* plumber history */
#include "cli/job.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	return error_new(ERROR_USAGE, "this build has no history command");
}

const struct command history_command = {
	.name = "history",
	.id = COMMAND_HISTORY,
	.operands = "FILE...",
	.least_operands = 1,
	.most_operands = SIZE_MAX,
	.finds_own_target = true,
	.summary = "show what grows in a history, and how fast",
	.run = run,
};
