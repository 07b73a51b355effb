/* plumber profile */
#include "cli/job.h"

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	return error_new(ERROR_USAGE, "this build has no profile command");
}

const struct command profile_command = {
	.name = "profile",
	.id = COMMAND_PROFILE,
	.finds_own_target = true,
	.summary = "show where the time goes, and who calls whom",
	.run = run,
};
