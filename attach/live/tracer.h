/*
 * The helper process that does all the ptrace work.
 *
 * The kernel releases a tracer's threads when it dies, and has no other way to release one that
 * never stopped. So the tracer is a process of its own that lives for one hold. It lets go when
 * asked, when its parent is gone, and at the deadline; should it be stopped itself, a timer
 * kills it. Parent and helper take turns at the board, which they share:
 *
 *     helper: stops all threads, sends a byte
 *     parent: marks threads to run on, sends TRACER_RUN_ON; and again from the top
 *     parent: sends TRACER_RELEASE
 *     helper: releases the threads, and exits
 *
 * In between, the parent may send TRACER_FORK. If that succeeds, the helper releases the threads
 * at once, and from then on holds the copy in their place.
 */
#pragma once

#include "attach/live/fork/inject.h"

#define TID_LIMIT (1 << 22)

enum tracer_command {
	TRACER_RUN_ON = 'o',
	TRACER_FORK = 'f',
	TRACER_RELEASE = 'r'
};

enum tracer_outcome {
	TRACER_DIED,	 /* it left no word */
	TRACER_RELEASED, /* it held the threads until asked not to */
	TRACER_EXPIRED,
	TRACER_REFUSED, /* see refused_tid */
	TRACER_CROWDED, /* more threads than slots */
	TRACER_NO_TARGET,
	TRACER_NO_TIMER,
	TRACER_SQUEEZED, /* the target wrote to more than its allowance */
};

enum slot_state {
	SLOT_SEIZED, /* and not yet interrupted */
	SLOT_STOPPING,
	SLOT_STOPPED,
	SLOT_STUCK, /* in an uninterruptible sleep, from which it will wake only to stop */
	SLOT_GONE,
};

struct slot {
	enum slot_state state;
	int signal;	  /* intercepted, and to be handed back */
	bool job_stopped; /* by SIGSTOP or the like, so it must not run */
	bool fresh;	  /* the parent has not seen this stop */
	bool run_on;	  /* the parent's request */
	unsigned rounds;  /* how often it has run on */
	struct thread thread;
};

struct board {
	pid_t pid;
	uint64_t max_pause_ns;
	size_t capacity;
	/* If there are any, only those of them that are running are held, and none runs on. */
	const pid_t *chosen;
	size_t chosen_count;

	struct injection injection;
	uint64_t copy_lifetime_ns;
	uint64_t allowance; /* in bytes, for the pages that the target copies on write; 0 for any */

	enum tracer_outcome outcome;
	pid_t refused_tid;
	uint64_t held_at, released_at;
	uint64_t seized[TID_LIMIT / 64];
	size_t count;
	struct slot slots[];
};

/* For the thread's tracer, while it is stopped. */
void thread_take_registers(struct thread *thread);
/* The helper's whole life. `dir` is the target's /proc/PID. */
_Noreturn void tracer_main(struct board *board, int dir, int socket);
