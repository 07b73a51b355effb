/* An output file that appears whole or not at all. */
#pragma once

#include "attach/base/error.h"

struct outfile {
	int fd;
	char *path;
	bool replaces; /* false for a pipe or a device, which is written in place */
	char *draft;   /* the temporary name, once it has one */
};

#define OUTFILE_INIT ((struct outfile){ .fd = -1 })

/* A `secret` file gets mode 0600. Otherwise the umask, or the file replaced, decides. */
struct plumber_error *outfile_open(struct outfile *file, const char *path, bool secret);
/* Replaces whatever has that name, even a link or a device, with a file of mode 0600. */
struct plumber_error *outfile_open_entry(struct outfile *file, const char *path);
/* Syncs the file and gives it its name. */
struct plumber_error *outfile_commit(struct outfile *file);
/* These two never replace anything: if the name is *taken by then, the file is not kept. */
struct plumber_error *outfile_open_new(struct outfile *file, const char *path);
/* It does not wait for the disk. */
struct plumber_error *outfile_commit_new(struct outfile *file, bool *taken);
/* Discards what was not committed. */
void outfile_close(struct outfile *file);
