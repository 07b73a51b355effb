/* The prompt, on a terminal. */
#pragma once

#include "cli/shell/shell.h"

struct editor;

struct plumber_error *editor_new(struct shell *shell, struct editor **out);
void editor_freep(struct editor **editor);

/* The next line, which lasts until the one after. Empty after Ctrl-C, and NULL at the end. */
const char *editor_read(struct editor *editor);
