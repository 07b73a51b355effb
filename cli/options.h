/* The command line. */
#pragma once

#include "leakscan/scan.h"

enum exit_status {
	EXIT_CLEAN,
	EXIT_FOUND,
	EXIT_NO_RESULT,
	EXIT_INCOMPLETE,
};

enum choice {
	CHOICE_AUTO,
	CHOICE_ALWAYS,
	CHOICE_NEVER
};

/* A bit for each command, so that an option can say which it belongs to. */
enum command_id {
	COMMAND_LEAKS = 1 << 0,
	COMMAND_CHECK = 1 << 1,
	COMMAND_SNAPSHOT = 1 << 2,
	COMMAND_MEMORY = 1 << 3,
	COMMAND_OWNERS = 1 << 4,
	COMMAND_TYPES = 1 << 5,
	COMMAND_WHY = 1 << 6,
};

struct options {
	const struct command *command;
	const char *operand; /* the command's own, or NULL */
	bool help, version;

	pid_t pid;
	const char *core, *exe, *sysroot;
	const char *debug_dirs; /* with colons between */
	bool debuginfod;
	struct scan_options scan;
	/* As they were given, for the commands that a report suggests. */
	const char *roots_text, *max_pause_text, *max_memory_text;

	const char *output;
	bool json, verbose;
	enum choice color, progress, contents;

	bool all, dump_blocks;
	const char *suppressions, *type;
	uint64_t fail_over;
	bool classic; /* Devel::Plumber's form */
};

struct command {
	const char *name;
	enum command_id id;
	const char *operand; /* its placeholder, in brackets if optional; NULL if there is none */
	const char *summary;
	struct plumber_error *(*run)(const struct options *options, enum exit_status *status);
};

extern const struct command leaks_command, memory_command, owners_command, types_command,
	why_command, check_command, snapshot_command;

/* Even when it fails, options->json says how to report that. */
struct plumber_error *options_parse(int argc, char **argv, struct options *options);
void options_print_help(FILE *out);

/* Text shows what the heap holds unless told not to. JSON travels further, so it must be told to.
 */
static inline bool options_show_contents(const struct options *options)
{
	if (options->contents == CHOICE_AUTO)
		return !options->json;
	return options->contents == CHOICE_ALWAYS;
}
