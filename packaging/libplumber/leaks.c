/*
 * Lists what a process or a core has leaked, and exits as plumber(1) does.
 *
 *     cc leaks.c $(pkg-config --cflags --libs libplumber) -o leaks
 */
#include <inttypes.h>
#include <limits.h>
#include <plumber/plumber.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	CLEAN,
	FOUND,
	NO_RESULT,
	INCOMPLETE
};

/* Names and messages may quote the target, which must not get to drive the terminal. */
static void print_line(FILE *out, const char *text)
{
	for (; *text; text++)
		fputc(*text >= ' ' && *text <= '~' ? *text : '?', out);
	fputc('\n', out);
}

static struct plumber_error *open_target(const char *operand, struct plumber_target **target)
{
	char *end;
	const long pid = strtol(operand, &end, 10);

	if (*end || pid <= 0 || pid > INT_MAX)
		return plumber_target_open_core(operand, NULL, NULL, target);
	return plumber_target_open_pid((pid_t)pid, target);
}

static int print_leaks(const struct plumber_scan *scan)
{
	const struct plumber_total leaked = plumber_scan_total(scan, PLUMBER_LEAKED);
	const struct plumber_warning *warning;
	const struct plumber_group *group;

	for (size_t i = 0; (warning = plumber_scan_warning(scan, i)); i++)
		print_line(stderr, warning->message);
	for (size_t i = 0; (group = plumber_scan_group(scan, i)); i++) {
		if (group->state != PLUMBER_LEAKED)
			break;
		printf("%10" PRIu64 " bytes: %" PRIu64 " x ", group->bytes, group->count);
		print_line(stdout, group->name);
	}
	if (!plumber_scan_complete(scan)) {
		puts("the scan is incomplete, so more may have leaked");
		return INCOMPLETE;
	}
	printf("%" PRIu64 " bytes in %" PRIu64 " blocks leaked\n", leaked.bytes, leaked.blocks);
	return leaked.blocks ? FOUND : CLEAN;
}

int main(int argc, char **argv)
{
	struct plumber_scan_options options;
	struct plumber_target *target = NULL;
	struct plumber_scan *scan = NULL;
	int status = NO_RESULT;

	if (argc != 2) {
		fputs("usage: leaks PID|CORE\n", stderr);
		return status;
	}
	memset(&options, 0, sizeof(options));
	options.size = sizeof(options);
	options.max_pause_ns = 2000000000;

	struct plumber_error *error = open_target(argv[1], &target);
	if (!error)
		error = plumber_scan_run(target, &options, &scan);
	if (error)
		print_line(stderr, plumber_error_message(error));
	else
		status = print_leaks(scan);

	plumber_error_free(error);
	plumber_scan_free(scan);
	plumber_target_close(target);
	return status;
}
