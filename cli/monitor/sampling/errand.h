/*
 * One scan, in a child process. Whether it crashes, hangs or is killed for its memory, the parent
 * lives on and stays small.
 */
#pragma once

#include "cli/monitor/sampling/vigil.h"
#include "cli/monitor/selection/roster.h"
#include "cli/options.h"

struct errand {
	const struct options *options;
	const struct entrant *entrant;
	const char *service;
	size_t top;
	int lock; /* for the child to close, so that one that is stuck keeps no later run out */
};

/*
 * Gives the record, to be freed. Fails with ERROR_TARGET_EXITED if the process is no longer the
 * one that was selected, and with ERROR_SCAN_DIED if the child left no word or the vigil was
 * stopped.
 */
struct plumber_error *errand_run(const struct errand *errand, struct vigil *vigil, char **line);
