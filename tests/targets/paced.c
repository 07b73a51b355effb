/*
 * Run as `paced RATE`. A thread computes without pause, and between equal pieces of work replaces
 * a block, RATE times a second when nothing slows it. With a rate of 0 it sleeps between them.
 * Any command gets the facts "rounds", "time" and "cpu".
 */
#include <stdatomic.h>
#include <time.h>

#include "tests/targets/truth.h"

#define SECOND 1000000000L
#define TRIAL_STEPS 1000000L
#define HELD 64

static _Atomic long rounds;
static long steps;
static void *held[HELD];

static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

TRUTH_OUTLINE void compute(long count)
{
	unsigned long value = 1;

	while (count--) {
		value = value * value + 1;
		__asm__ volatile("" : "+r"(value));
	}
}

static void *work(void *unused)
{
	for (long round = 0;; round++) {
		free(held[round % HELD]);
		held[round % HELD] = malloc(48);
		if (steps)
			compute(steps);
		else
			usleep(200);
		atomic_store_explicit(&rounds, round, memory_order_relaxed);
	}
	return unused;
}

static void report(const char *command)
{
	(void)command;
	truth_fact("rounds", rounds);
	truth_fact("time", now(CLOCK_MONOTONIC));
	truth_fact("cpu", now(CLOCK_PROCESS_CPUTIME_ID));
}

int main(int argc, char **argv)
{
	const long rate = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	pthread_t thread;

	truth_init();
	if (rate) {
		const long began = now(CLOCK_THREAD_CPUTIME_ID);

		compute(10 * TRIAL_STEPS);
		steps = 10 * TRIAL_STEPS * (SECOND / rate) / (now(CLOCK_THREAD_CPUTIME_ID) - began);
	}
	REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0);
	truth_serve(NULL, report);
}
