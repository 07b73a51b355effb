/*
 * heap BLOCKS LEAKS builds a heap to be measured: BLOCKS live blocks of 16 to 256 bytes in a
 * random graph, with a fifth as many freed and LEAKS leaked at random places among them.
 *
 * It prints "ready", then answers each line of input with a number of nanoseconds:
 *	stall	the longest time for which it was kept from running since the last answer
 *	lsan	how long LeakSanitizer takes to check it, if linked with -fsanitize=leak
 */

#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "attach/base/basics.h"
#include "attach/base/clock.h"

enum {
	MIN_SIZE = 16,
	MAX_SIZE = 256,
	TICK_US = 500
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static uint64_t *volatile root;
static _Atomic uint64_t longest_gap_ns;
static _Atomic uint64_t ticks;

/* SplitMix64, with a fixed seed: every run builds the same graph. */
static uint64_t random_word(void)
{
	static uint64_t state;

	return mix_u64(state += 0x9e3779b97f4a7c15);
}

static size_t random_below(size_t limit)
{
	return random_word() % limit;
}

/* A small number, or noise with bit 47 set: no user address has that, tagged or not. */
static uint64_t random_data(void)
{
	const uint64_t word = random_word();

	return word & 1 ? word >> 48 : word | ADDRESS_LIMIT;
}

/* Until the block is linked, its first word holds its length in words. */
static uint64_t *block_new(void)
{
	const size_t size = MIN_SIZE + random_below(MAX_SIZE - MIN_SIZE + 1);
	uint64_t *block = malloc(size);

	if (!block)
		err(1, "malloc");
	block[0] = size / sizeof(*block);
	for (size_t i = 1; i < block[0]; i++)
		block[i] = random_data();
	return block;
}

/* One pointer makes a chain through all blocks. Up to two more lead anywhere. */
static void link_block(uint64_t *block, const uint64_t *next, uint64_t *const *all, size_t count)
{
	const size_t words = block[0];
	const size_t chain = random_below(words);

	for (size_t extra = random_below(3); extra > 0; extra--) {
		const size_t word = (chain + 1 + random_below(words - 1)) % words;

		block[word] = (uintptr_t)all[random_below(count)];
	}
	block[chain] = (uintptr_t)next;
}

static void shuffle(uint64_t **blocks, size_t count)
{
	for (; count > 1; count--) {
		const size_t pick = random_below(count);
		uint64_t *const last = blocks[count - 1];

		blocks[count - 1] = blocks[pick];
		blocks[pick] = last;
	}
}

static __attribute__((noinline)) void build_heap(size_t live, size_t leaks)
{
	const size_t kept = live + live / 5;
	/* The index is mapped so that it leaves no trace: it points at every block. */
	uint64_t **index = mmap(NULL, kept * sizeof(*index), PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (index == MAP_FAILED)
		err(1, "mmap");
	for (size_t i = 0; i < kept || leaks > 0;) {
		uint64_t *block = block_new();

		if (random_below(kept - i + leaks) < leaks)
			leaks--;
		else
			index[i++] = block;
	}
	shuffle(index, kept);
	for (size_t i = 0; i < live; i++)
		link_block(index[i], index[(i + 1) % live], index, live);
	for (size_t i = live; i < kept; i++)
		free(index[i]);
	root = index[0];
	munmap(index, kept * sizeof(*index));
}

static __attribute__((noinline)) void scrub_stack(void)
{
	char dead_frames[64 * 1024];

	explicit_bzero(dead_frames, sizeof(dead_frames));
}

/* Sleeps rather than spins, to leave the cores to whatever is being measured. */
static void *watch_clock(void *unused)
{
	for (uint64_t before = clock_now();; ticks++) {
		usleep(TICK_US);

		const uint64_t now = clock_now();

		if (now - before > longest_gap_ns)
			longest_gap_ns = now - before;
		before = now;
	}
	return NULL;
}

static uint64_t take_longest_stall(void)
{
	/* The watcher may not have run since the stall. */
	for (const uint64_t start = ticks; ticks < start + 2;)
		usleep(TICK_US);
	return atomic_exchange(&longest_gap_ns, 0);
}

static uint64_t time_leak_sanitizer(void)
{
	const uint64_t start = clock_now();

	if (!__lsan_do_recoverable_leak_check)
		errx(1, "not linked with -fsanitize=leak");
	__lsan_do_recoverable_leak_check();
	return clock_now() - start;
}

int main(int argc, char **argv)
{
	/* Left to stdio, these would be recycled chunks, with stale links in them. */
	static char input[BUFSIZ], output[BUFSIZ];
	char command[16];
	pthread_t watcher;

	if (argc != 3 || !strtoul(argv[1], NULL, 10))
		errx(2, "usage: heap BLOCKS LEAKS");
	setvbuf(stdin, input, _IOLBF, sizeof(input));
	setvbuf(stdout, output, _IOLBF, sizeof(output));
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	if (pthread_create(&watcher, NULL, watch_clock, NULL))
		errx(1, "cannot start a thread");

	build_heap(strtoul(argv[1], NULL, 10), strtoul(argv[2], NULL, 10));
	scrub_stack();
	puts("ready");

	while (fgets(command, sizeof(command), stdin))
		printf("%" PRIu64 "\n",
		       strcmp(command, "lsan\n") ? take_longest_stall() : time_leak_sanitizer());
	_exit(0); /* exit() would run LeakSanitizer once more. */
}
