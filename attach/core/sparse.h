/* Writing a large file with holes for its zeros, and never the last of a disk's space. */
#pragma once

#include "attach/base/error.h"

struct sparse {
	int fd;
	const char *name; /* for messages */
	uint64_t written; /* bytes that are no hole */
	uint64_t cleared; /* how far `written` may go before the disk is asked again */
};

/* The file must have a hole there. A trailing one needs ftruncate() to count. */
struct plumber_error *sparse_write(struct sparse *file, const void *buffer, size_t size,
				   uint64_t offset);
