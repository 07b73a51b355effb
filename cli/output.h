/* The files that a user names for output. None may take the place of a history. */
#pragma once

#include "attach/base/outfile.h"

/* Fails if the file has lines that `plumber sample` recorded, compressed or not. */
struct plumber_error *output_spare_history(const char *path);
/* outfile_open(), with that check. */
struct plumber_error *output_open(struct outfile *file, const char *path, bool secret);
