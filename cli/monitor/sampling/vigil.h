/* Waiting, in a way that a request to stop cuts short. */
#pragma once

#include <signal.h>

#include "attach/base/error.h"

struct vigil {
	int signals; /* a signalfd for SIGTERM, SIGINT and SIGHUP */
	sigset_t old_mask;
	int stop_signal; /* the one that came, or 0 */
};

/* Blocks those signals, which is also what lets them reach a process with pid 1. */
struct plumber_error *vigil_begin(struct vigil *vigil);
/* Closes the descriptor and unblocks the signals. A forked child does this too. */
void vigil_end(struct vigil *vigil);

bool vigil_stopped(struct vigil *vigil);
/* True once `fd` can be read; false at the deadline or a stop. `fd` may be -1. */
bool vigil_wait(struct vigil *vigil, int fd, uint64_t deadline);
