/* Every option: how it is spelt, which commands take it, and where its value goes. */
#pragma once

#include "cli/options.h"

#define OPTION_LIMIT 128

struct option_value {
	const char *placeholder;
	const char *expected; /* for when it is wrong */
	/* `text` is NULL for an option without a placeholder. */
	bool (*take)(const char *text, void *field);
};

struct option_spec {
	const char *name;
	char letter; /* 0 if it has no short form */
	unsigned commands;
	size_t field; /* its offset in struct options */
	struct option_value value;
	const char *help;
};

extern const struct option_spec option_specs[];
extern const size_t option_count;
