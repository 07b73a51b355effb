/* What the word before the cursor could become. */
#pragma once

#include "cli/shell/shell.h"

struct completions {
	const char *stem;  /* the word so far, within the line */
	VEC(char *) words; /* sorted, and each only once */
};

/* `typed` is the line up to the cursor. The completions are to be freed, even on failure. */
struct plumber_error *completions_find(struct shell *shell, const char *typed,
				       struct completions *found);
void completions_free(struct completions *found);

/* What they all add to the stem, with a space if there is only one. To be freed. */
char *completions_agreed(const struct completions *found);
void completions_print(FILE *out, const struct completions *found, int screen_width);
