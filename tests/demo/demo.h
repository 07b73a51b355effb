/* What the small faulty services of docs/hunt-*.md have in common. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static inline void *zeroed(size_t size)
{
	void *block = calloc(1, size);

	if (!block)
		abort();
	return block;
}

/* Says that the fault has had time to show, and lets plumber in under Yama, as on Ubuntu. */
static inline void announce(const char *greeting)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	dprintf(STDOUT_FILENO, "%s\n", greeting);
}
