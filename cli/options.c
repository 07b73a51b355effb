#include "cli/options.h"

#include <getopt.h>
#include <limits.h>

#include "attach/base/workers.h"
#include "cli/parse.h"

#define SEE_HELP "; see plumber --help"
#define MARKING (COMMAND_LEAKS | COMMAND_MEMORY | COMMAND_OWNERS | COMMAND_TYPES | COMMAND_WHY)
#define SCANNING (MARKING | COMMAND_CHECK)
#define EVERY (SCANNING | COMMAND_SNAPSHOT)

static const struct command *const commands[] = { &leaks_command,   &memory_command,
						  &owners_command,  &types_command,
						  &why_command,	    &check_command,
						  &snapshot_command };

/* Those without a short form are numbered past the characters. */
enum {
	OPTION_SYSROOT = UCHAR_MAX + 1,
	OPTION_JSON,
	OPTION_ALL,
	OPTION_DUMP_BLOCKS,
	OPTION_CONTENTS,
	OPTION_NO_CONTENTS,
	OPTION_STRICT,
	OPTION_UNALIGNED,
	OPTION_ROOTS,
	OPTION_FAIL_OVER,
	OPTION_SUPPRESSIONS,
	OPTION_TYPE,
	OPTION_DEBUG_DIR,
	OPTION_DEBUGINFOD,
	OPTION_MAX_PAUSE,
	OPTION_MAX_MEMORY,
	OPTION_CAPTURE,
	OPTION_PROGRESS,
	OPTION_COLOR,
	OPTION_VERSION,
};

static const struct option_spec {
	int key;
	unsigned commands;
	const char *name;
	const char *value;    /* its placeholder, if it takes one */
	const char *expected; /* for when that is wrong */
	const char *help;
} specs[] = {
	{ 'p', EVERY, "pid", "PID", "a process id", "the running process to scan" },
	{ 'c', EVERY, "core", "CORE", "a file", "the core to scan, plain or compressed" },
	{ 'e', EVERY, "exe", "EXE", "a file", "the core's executable, if it has moved" },
	{ OPTION_SYSROOT, EVERY, "sysroot", "DIR", "a directory", "where the core's binaries are" },
	{ 'o', EVERY, "output", "FILE", "a file", "write to FILE, whole or not at all" },
	{ OPTION_JSON, EVERY, "json", NULL, NULL, "print one JSON object" },
	{ OPTION_ALL, MARKING, "all", NULL, NULL, "show everything, not only the largest" },
	{ OPTION_DUMP_BLOCKS, COMMAND_LEAKS, "dump-blocks", NULL, NULL,
	  "list only the address, size and state of each block" },
	{ OPTION_CONTENTS, SCANNING, "contents", NULL, NULL, "include heap contents in JSON" },
	{ OPTION_NO_CONTENTS, SCANNING, "no-contents", NULL, NULL,
	  "leave heap contents out of the text" },
	{ OPTION_STRICT, MARKING, "strict", NULL, NULL, "let no interior pointer count in full" },
	{ OPTION_UNALIGNED, MARKING, "unaligned", NULL, NULL,
	  "find pointers in packed structs too (slower)" },
	{ OPTION_ROOTS, MARKING, "roots", "LIST",
	  "some of static,stack,register,tls,mapping,kernel", "use only these kinds of root" },
	{ OPTION_FAIL_OVER, COMMAND_LEAKS, "fail-over", "SIZE", "a size such as 64K or 10M",
	  "exit with 1 only if more than SIZE has leaked" },
	{ OPTION_SUPPRESSIONS, COMMAND_LEAKS, "suppressions", "FILE", "a file",
	  "leave out the leaks that FILE lists" },
	{ OPTION_TYPE, COMMAND_TYPES, "type", "NAME", "the name of a type",
	  "list the blocks of one type" },
	{ OPTION_DEBUG_DIR, SCANNING, "debug-dir", "DIR", "directories, with colons between",
	  "look for debug files here too" },
	{ OPTION_DEBUGINFOD, SCANNING, "debuginfod", NULL, NULL,
	  "fetch debug files from DEBUGINFOD_URLS" },
	{ OPTION_MAX_PAUSE, EVERY, "max-pause", "DURATION",
	  "a duration above 0, such as 500ms or 10s", "never stop the target for longer (3s)" },
	{ OPTION_MAX_MEMORY, EVERY, "max-memory", "SIZE", "a size above 0, such as 512M or 2G",
	  "never use more memory (half of what is free)" },
	{ OPTION_CAPTURE, EVERY, "capture", "HOW", "stop", "how to hold the target: stop" },
	{ 'j', EVERY, "jobs", "N", "a number from 1 to 64", "use N threads (the cores, up to 8)" },
	{ OPTION_PROGRESS, EVERY, "progress", NULL, NULL, "show progress even without a terminal" },
	{ 'v', EVERY, "verbose", NULL, NULL, "say where the time and the memory went" },
	{ OPTION_COLOR, EVERY, "color", "WHEN", "auto, always or never", "auto, always or never" },
	{ 'h', EVERY, "help", NULL, NULL, "show this help" },
	{ OPTION_VERSION, EVERY, "version", NULL, NULL, "show the version" },
};

void options_print_help(FILE *out)
{
	fputs("Usage: plumber [COMMAND] -p PID [OPTION...]\n"
	      "       plumber [COMMAND] -c CORE [-e EXE] [--sysroot DIR] [OPTION...]\n"
	      "       plumber BINFILE PID|COREFILE\n"
	      "Find the memory leaks of a running process, or of its core.\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		const int width =
			fprintf(out, "  %s %s", commands[i]->name, commands[i]->operand ?: "");

		fprintf(out, "%*s%s\n", 14 - width, "", commands[i]->summary);
	}
	fputs("\nOptions:\n", out);
	for (const struct option_spec *spec = specs; spec < specs + ARRAY_SIZE(specs); spec++) {
		int width = spec->key <= UCHAR_MAX ? fprintf(out, "  -%c, ", spec->key)
						   : fprintf(out, "      ");

		width += fprintf(out, "--%s %s", spec->name, spec->value ?: "");
		fprintf(out, "%*s%s\n", 28 - width, "", spec->help);
	}
	fputs("\nExit status: 0 nothing to act on, 1 found, 2 no result, 3 incomplete.\n"
	      "The manual is plumber(1).\n",
	      out);
}

static bool parse_choice(const char *text, enum choice *choice)
{
	static const char *const names[] = {
		[CHOICE_AUTO] = "auto", [CHOICE_ALWAYS] = "always", [CHOICE_NEVER] = "never"
	};

	for (*choice = CHOICE_AUTO; *choice <= CHOICE_NEVER; (*choice)++)
		if (strcmp(text, names[*choice]) == 0)
			return true;
	return false;
}

static bool parse_pid(const char *text, pid_t *pid)
{
	uint64_t number;
	const bool valid = parse_count(text, INT_MAX, &number);

	*pid = (pid_t)number;
	return valid;
}

static bool set_value(struct options *options, int key, const char *value)
{
	struct plumber_scan_options *scan = &options->scan.public;
	uint64_t jobs;

	switch (key) {
	case 'p':
		return parse_pid(value, &options->pid);
	case 'c':
		return *(options->core = value);
	case 'e':
		return *(options->exe = value);
	case OPTION_SYSROOT:
		return *(options->sysroot = value);
	case OPTION_SUPPRESSIONS:
		return *(options->suppressions = value);
	case OPTION_TYPE:
		return *(options->type = value);
	case OPTION_DEBUG_DIR:
		return *(options->debug_dirs = value);
	case 'o':
		options->output = strcmp(value, "-") == 0 ? NULL : value;
		return *value;
	case OPTION_ROOTS:
		options->roots_text = value;
		return parse_roots(value, &scan->roots);
	case OPTION_FAIL_OVER:
		return parse_size(value, &options->fail_over);
	case OPTION_MAX_PAUSE:
		options->max_pause_text = value;
		return parse_duration(value, &scan->max_pause_ns) && scan->max_pause_ns;
	case OPTION_MAX_MEMORY:
		options->max_memory_text = value;
		return parse_size(value, &scan->max_memory) && scan->max_memory;
	case OPTION_CAPTURE:
		return strcmp(value, "stop") == 0;
	case OPTION_COLOR:
		return parse_choice(value, &options->color);
	default:
		if (!parse_count(value, MAX_WORKERS, &jobs))
			return false;
		scan->jobs = (uint32_t)jobs;
		return true;
	}
}

static void set_flag(struct options *options, int key)
{
	options->json |= key == OPTION_JSON;
	options->all |= key == OPTION_ALL;
	options->dump_blocks |= key == OPTION_DUMP_BLOCKS;
	options->debuginfod |= key == OPTION_DEBUGINFOD;
	options->verbose |= key == 'v';
	options->help |= key == 'h';
	options->version |= key == OPTION_VERSION;
	if (key == OPTION_CONTENTS || key == OPTION_NO_CONTENTS)
		options->contents = key == OPTION_CONTENTS ? CHOICE_ALWAYS : CHOICE_NEVER;
	else if (key == OPTION_STRICT)
		options->scan.public.flags |= PLUMBER_SCAN_STRICT;
	else if (key == OPTION_UNALIGNED)
		options->scan.public.flags |= PLUMBER_SCAN_UNALIGNED;
	else if (key == OPTION_PROGRESS)
		options->progress = CHOICE_ALWAYS;
}

static const struct option_spec *find_spec(int key)
{
	for (size_t i = 0; i < ARRAY_SIZE(specs); i++)
		if (specs[i].key == key)
			return &specs[i];
	return NULL;
}

/* getopt takes abbreviations, but a script that used one would break when an option is added. */
static bool spelt_out(const char *argument, const struct option_spec *spec)
{
	return !starts_with(argument, "--") || strcspn(argument + 2, "=") == strlen(spec->name);
}

static struct plumber_error *take_option(struct options *options, int key, char **argv, bool *given)
{
	const bool separate_value = optarg && optarg == argv[optind - 1];
	const char *argument = argv[optind - 1 - separate_value];
	const struct option_spec *spec = find_spec(key == ':' ? optopt : key);

	if (!spec && optopt && optopt <= UCHAR_MAX && !find_spec(optopt))
		return error_new(ERROR_USAGE, "there is no option -%c" SEE_HELP, optopt);
	if (!spec || (spec->key > UCHAR_MAX && !spelt_out(argument, spec)))
		return error_new(ERROR_USAGE, "there is no option %s" SEE_HELP, argument);
	if (key == ':')
		return error_new(ERROR_USAGE, "%s needs %s" SEE_HELP, argument, spec->expected);
	if ((key == 'p' || key == 'c') && given[spec - specs])
		return error_new(ERROR_USAGE, "--%s is given twice; scan one target at a time",
				 spec->name);

	given[spec - specs] = true;
	if (!optarg)
		set_flag(options, key);
	else if (!set_value(options, key, optarg))
		return error_new(ERROR_USAGE, "--%s needs %s, not '%s'" SEE_HELP, spec->name,
				 spec->expected, optarg);
	return NULL;
}

static struct plumber_error *take_options(int argc, char **argv, struct options *options,
					  bool *given)
{
	struct option long_options[ARRAY_SIZE(specs) + 1] = { 0 };
	char short_options[2 * ARRAY_SIZE(specs) + 2] = ":";
	char *end = short_options + 1;
	struct plumber_error *first_error = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
		long_options[i] =
			(struct option){ specs[i].name, !!specs[i].value, NULL, specs[i].key };
		if (specs[i].key > UCHAR_MAX)
			continue;
		*end++ = (char)specs[i].key;
		if (specs[i].value)
			*end++ = ':';
	}

	/* Going on after an error finds a --json further along. */
	optind = 0;
	for (int key; (key = getopt_long(argc, argv, short_options, long_options, NULL)) != -1;) {
		struct plumber_error *error = take_option(options, key, argv, given);

		if (first_error)
			plumber_error_free(error);
		else
			first_error = error;
	}
	return first_error;
}

static struct plumber_error *take_command_operands(int count, char **operands,
						   struct options *options)
{
	const struct command *command = options->command;
	const int allowed = command->operand != NULL;

	if (count > allowed)
		return error_new(ERROR_USAGE,
				 "%s takes no operand such as '%s'; name the target with -p or -c",
				 command->name, operands[allowed]);
	if (!count && allowed && command->operand[0] != '[')
		return error_new(ERROR_USAGE, "%s needs its %s" SEE_HELP, command->name,
				 command->operand);
	options->operand = count ? operands[0] : NULL;
	return NULL;
}

static struct plumber_error *take_operands(int count, char **operands, struct options *options)
{
	const bool has_target = options->pid || options->core;

	for (size_t i = 0; count && !options->command && i < ARRAY_SIZE(commands); i++)
		if (strcmp(operands[0], commands[i]->name) == 0)
			options->command = commands[i];
	if (options->command)
		return take_command_operands(count - 1, operands + 1, options);

	options->command = &leaks_command;
	if (!count)
		return NULL;
	if (count == 1 && !has_target && parse_pid(operands[0], &options->pid))
		return error_new(ERROR_USAGE, "a pid needs its option; try plumber -p %s",
				 operands[0]);
	if (count != 2 || has_target)
		return error_new(ERROR_USAGE, "there is no command '%s'" SEE_HELP, operands[0]);

	options->classic = options->all = true;
	if (operands[1][strspn(operands[1], "0123456789")]) {
		options->exe = operands[0];
		options->core = operands[1];
	} else if (!parse_pid(operands[1], &options->pid)) {
		return error_new(ERROR_USAGE, "'%s' is not a process id" SEE_HELP, operands[1]);
	}
	return NULL;
}

static struct plumber_error *check_together(const struct options *options, const bool *given)
{
	for (size_t i = 0; i < ARRAY_SIZE(specs); i++)
		if (given[i] && !(specs[i].commands & options->command->id))
			return error_new(ERROR_USAGE, "--%s does not apply to %s" SEE_HELP,
					 specs[i].name, options->command->name);
	if (!options->pid && !options->core)
		return error_new(ERROR_USAGE,
				 "no target; give -p PID or -c CORE, or see plumber --help");
	if (options->pid && options->core)
		return error_new(ERROR_USAGE,
				 "-p and -c are both given; scan one target at a time");
	if (options->pid && (options->exe || options->sysroot))
		return error_new(ERROR_USAGE,
				 "-e and --sysroot are for cores; a process's own files "
				 "are found through /proc, so leave them out");
	if (options->dump_blocks && options->json)
		return error_new(ERROR_USAGE, "--dump-blocks has no JSON form; use --json --all");
	return NULL;
}

struct plumber_error *options_parse(int argc, char **argv, struct options *options)
{
	bool given[ARRAY_SIZE(specs)] = { false };

	*options = (struct options){ 0 };
	TRY(take_options(argc, argv, options, given));
	if (options->help || options->version)
		return NULL;
	TRY(take_operands(argc - optind, argv + optind, options));
	return check_together(options, given);
}
