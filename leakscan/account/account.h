/* Where the resident memory is. */
#pragma once

#include "leakscan/scan.h"

/* In the order of the reports. */
enum account_part {
	PART_LEAKED,
	PART_MAYBE_LEAKED,
	PART_REACHED,
	PART_FREE_RESIDENT,
	PART_ALLOCATOR,
	PART_STACKS,
	PART_ANONYMOUS,
	PART_SHARED,
	PART_FILES,
	PART_COUNT,
};

struct account {
	uint64_t rss; /* the kernel's own figure, where there is one */
	uint64_t parts[PART_COUNT];
	uint64_t trimmable; /* what malloc_trim would return */
	uint64_t unjoined_threads, unjoined_bytes;
};

/* The last step of a scan. Fills in scan->account. */
struct plumber_error *account_run(struct plumber_scan *scan);
void account_free(struct account *account);
