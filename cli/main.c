#include <errno.h>

#include "attach/base/escape.h"
#include "cli/job.h"
#include "cli/report/json.h"

static void report_failure(const struct options *options, const struct plumber_error *error)
{
	fputs("plumber: ", stderr);
	print_escaped(stderr, plumber_error_message(error));
	fputc('\n', stderr);
	if (options->json)
		json_print_error(stdout, error);
}

static struct plumber_error *run(const struct options *options, enum exit_status *status)
{
	const bool runs = !options->help && !options->version;

	if (!runs || !options->command->starts_commands)
		job_take_precautions();
	if (runs)
		return (options->command->run ?: job_answer)(options, status);
	if (options->help)
		options_print_help(stdout, options->command);
	else
		fputs("plumber " PLUMBER_VERSION "\n", stdout);
	return fflush(stdout) == 0 ? NULL : error_writing("standard output", errno);
}

int main(int argc, char **argv)
{
	enum exit_status status = EXIT_CLEAN;
	CLEANUP(options_free) struct options options = { 0 };

	setvbuf(stderr, NULL, _IOLBF, 0);

	struct plumber_error *error = options_parse(argc, argv, &options) ?: run(&options, &status);
	if (!error)
		return (int)status;
	report_failure(&options, error);
	plumber_error_free(error);
	return EXIT_NO_RESULT;
}
