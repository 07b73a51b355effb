/* Scenes in which a thread only seems to be inside malloc, is so under a handler, or is gone. */
#include <sys/time.h>

#include "tests/targets/scenario.h"

enum {
	SLOTS = 2000,
	STALE_DEPTH = 8 /* in words: beyond any frame of a function that malloc calls */
};

static void *slots[SLOTS];

/* Spins in libc for good, with the address of malloc on its stack as if left there by a call. */
static void *spin(void *unused)
{
	static char buffer[4 * MIB];

	__asm__ volatile("and $-16, %%rsp\n\t"
			 "push %[stale]\n\t"
			 ".rept %c[depth] - 1\n\t"
			 "push $0\n\t"
			 ".endr\n\t"
			 "mov %[buffer], %%r12\n\t"
			 "mov %[memset], %%r13\n\t"
			 "movl $1, %[parked]\n"
			 "1:\tmov %%r12, %%rdi\n\t"
			 "xor %%esi, %%esi\n\t"
			 "mov %[size], %%edx\n\t"
			 "call *%%r13\n\t"
			 "jmp 1b"
			 : [parked] "=m"(truth_parked)
			 : [stale] "r"(malloc), [buffer] "r"(buffer), [memset] "r"(memset),
			   [depth] "i"(STALE_DEPTH), [size] "i"(sizeof(buffer))
			 : "r12", "r13", "memory");
	return NULL;
}

static void stale_return_address(void)
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, spin, NULL) == 0);
	truth_await_parked();
	for (int i = 0; i < 100; i++)
		alloc_lost(SMALL);
}

static void park(int signal)
{
	truth_serve(NULL, NULL);
}

static void park_on(int signal)
{
	REQUIRE(sigaction(signal, &(struct sigaction){ .sa_handler = park }, NULL) == 0);
}

static void interrupted(void)
{
	const struct itimerval soon = { .it_value.tv_usec = 5000 };
	unsigned seed = (unsigned)getpid();

	for (size_t i = 0; i < SLOTS; i++)
		slots[i] = malloc(SMALL);
	park_on(SIGALRM);
	REQUIRE(setitimer(ITIMER_REAL, &soon, NULL) == 0);
	for (;;) {
		void **slot = &slots[(size_t)rand_r(&seed) % SLOTS];

		free(__atomic_exchange_n(slot, NULL, __ATOMIC_SEQ_CST));
		*slot = malloc(SMALL + (size_t)rand_r(&seed) % LARGE);
	}
}

/* free aborts on a tag that it can tell is bad, and faults on one that leads nowhere. */
static void crashed(void)
{
	park_on(SIGSEGV);
	park_on(SIGABRT);
	for (size_t i = 0; i < 100; i++)
		slots[i] = truth_clear(malloc(LARGE));

	volatile size_t *const block = slots[10];
	if (has_option("fault")) {
		block[-2] = (size_t)1 << 46; /* the size of a free chunk before it */
		block[-1] &= ~(size_t)1;
		((volatile size_t *)slots[20])[-1] = 0; /* for plumber to find */
	} else {
		block[-1] = 0;
	}
	free(slots[10]);
	_exit(EXIT_FAILURE);
}

static void *volatile *volatile shared_frame;

static void hold_in_frame(void)
{
	void *volatile frame[2];

	frame[0] = truth_alloc("used", LARGE, TRUTH_MAYBE_LEAKED);
	frame[1] = (void *)shared_frame;
	shared_frame = frame;
	truth_park();
}

static void *lose_and_share_frame(void *unused)
{
	void *volatile frame[512];

	frame[0] = alloc_lost(LARGE);
	slots[0] = (void *)frame;
	return NULL; /* NOLINT(clang-analyzer-core.StackAddressEscape) */
}

/* The child reaches one vanished stack only through the other, and has a stale link to a third. */
static void vanished(void)
{
	pthread_t thread;

	truth_start_thread(hold_in_frame);
	truth_start_thread(hold_in_frame);
	REQUIRE(pthread_create(&thread, NULL, lose_and_share_frame, NULL) == 0);
	REQUIRE(pthread_join(thread, NULL) == 0);
	become_worker();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "stale-return-address", stale_return_address },
		{ "interrupted", interrupted },
		{ "crashed", crashed },
		{ "vanished", vanished },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
