/* Scans a process through the public API alone, and prints all that it offers. */
#include <inttypes.h>
#include <plumber/plumber.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const state_names[] = {
	[PLUMBER_FREE] = "free",
	[PLUMBER_LEAKED] = "LEAKED",
	[PLUMBER_MAYBE_LEAKED] = "MAYBE_LEAKED",
	[PLUMBER_REACHED] = "reached",
};

static void print_scan(const struct plumber_scan *scan)
{
	const struct plumber_total leaked = plumber_scan_total(scan, PLUMBER_LEAKED);
	const struct plumber_warning *warning;
	const struct plumber_group *group;

	printf("complete %d\n", plumber_scan_complete(scan));
	printf("leaked %" PRIu64 " %" PRIu64 "\n", leaked.blocks, leaked.bytes);
	for (struct plumber_block block = { 0 }; plumber_scan_next_block(scan, &block);)
		printf("block %" PRIu64 " %" PRIu64 " %s\n", block.address, block.size,
		       state_names[block.state]);
	for (size_t i = 0; (group = plumber_scan_group(scan, i)); i++)
		printf("group %016" PRIx64 " %" PRIu64 "\n", group->id, group->bytes);
	for (size_t i = 0; (warning = plumber_scan_warning(scan, i)); i++)
		printf("warning %s\n", warning->code);
}

static struct plumber_error *scan_once(struct plumber_target *target,
				       const struct plumber_scan_options *options)
{
	struct plumber_scan *scan = NULL;
	struct plumber_error *error = plumber_scan_run(target, options, &scan);

	if (!error)
		print_scan(scan);
	plumber_scan_free(scan);
	return error;
}

/* library_user PID ROOTS...: one scan for each mask of roots, with no options at all for 0. */
int main(int argc, char **argv)
{
	struct plumber_target *target = NULL;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	struct plumber_error *error =
		plumber_target_open_pid((pid_t)strtol(argv[1], NULL, 10), &target);
	for (int i = 2; !error && i < argc; i++) {
		const struct plumber_scan_options options = {
			.size = sizeof(options),
			.roots = (uint32_t)strtoul(argv[i], NULL, 10),
		};

		error = scan_once(target, options.roots ? &options : NULL);
	}
	if (error)
		printf("error %s %s\n", plumber_error_code(error), plumber_error_message(error));
	plumber_error_free(error);
	plumber_target_close(target);

	sigpending(&signals);
	printf("sigchld %d\n", sigismember(&signals, SIGCHLD));
	return 0;
}
