/*
 * The stacks of threads, living and exited. glibc keeps a descriptor for each thread at its
 * fs_base, and for all but the first that is at the top of its stack:
 *
 *     | guard | unused or dead | frames | static TLS | descriptor |
 */
#pragma once

#include "attach/target.h"

struct stack {
	uint64_t descriptor;	     /* 0 if it has none */
	struct range range;	     /* empty if unknown */
	struct range tls;	     /* static TLS and the descriptor */
	uint64_t dtv;		     /* points 16 bytes into the table of dynamic TLS */
	const struct thread *thread; /* NULL once it has exited */
	bool unjoined;		     /* it has exited, and its stack is kept until it is joined */
	bool vanished;		     /* it never exited, but was left behind by a fork */
};

typedef VEC(struct stack) stack_vec;

/* One for each thread, in their order, then those of exited threads. The target is held. */
struct plumber_error *stacks_find(struct plumber_target *target, stack_vec *stacks);
