/* The lines typed before, in this run and in others. Trouble with their file is no error. */
#pragma once

#include <histedit.h>

#include "attach/base/error.h"

struct recall {
	History *lines;
	char *path; /* NULL if there is nowhere to keep them */
};

/* It is to be closed, even on failure. */
struct plumber_error *recall_open(struct recall *recall);
/* Appends to the file at once, so that shells which run side by side lose nothing. */
void recall_add(struct recall *recall, const char *line);
void recall_close(struct recall *recall);
