/* plumber report */
#include "cli/job.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	return error_new(ERROR_USAGE, "this build has no report command");
}

const struct command report_command = {
	.name = "report",
	.id = COMMAND_REPORT,
	.operands = "[FILE...]",
	.most_operands = SIZE_MAX,
	.finds_own_target = true,
	.summary = "write an HTML page about a target or a history",
	.run = run,
};
