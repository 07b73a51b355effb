#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "cli/options.h"
#include "cli/report/escape.h"
#include "cli/report/json.h"

/* If memory does run out, let it be plumber that is killed, and not the service. */
static void volunteer_for_oom_killer(void)
{
	AUTO_CLOSE const int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		dprintf(fd, "1000");
}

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
	if (!options->help && !options->version) {
		volunteer_for_oom_killer();
		return options->command->run(options, status);
	}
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

	/* Past a file size limit, fail with a message as on a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	setvbuf(stderr, NULL, _IOLBF, 0);

	struct plumber_error *error = options_parse(argc, argv, &options) ?: run(&options, &status);
	if (!error)
		return (int)status;
	report_failure(&options, error);
	plumber_error_free(error);
	return EXIT_NO_RESULT;
}
