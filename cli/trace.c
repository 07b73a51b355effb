/* plumber trace */
#include "cli/job.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	return error_new(ERROR_USAGE, "this build has no trace command");
}

const struct command trace_command = {
	.name = "trace",
	.id = COMMAND_TRACE,
	.operands = "[-- COMMAND]",
	.most_operands = SIZE_MAX,
	.finds_own_target = true,
	.summary = "watch allocations, then show the stack behind each leak",
	.run = run,
};
