/*
 * heap BLOCKS LEAKS [SHAPE] builds a heap to be measured: BLOCKS live blocks, with a fifth as many
 * freed and LEAKS leaked at random places among them. `shapes`, below, lists how they may differ.
 *
 * It prints how many blocks it holds and how many it has lost, then answers each line of input
 * with a number of nanoseconds:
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
	SMALL = 96,
	LARGE = 256,
	BUFFERS = 1024,
	BUFFER_SIZE = 4 << 20,
	THREADS = 1000,
	MAPPINGS = 60000,
	SPARSE_GIB = 1024,
	AHEAD = 16,
	TICK_US = 500
};

/* The live blocks, in the random order of the chain that runs through them. */
struct chain {
	uint64_t **blocks;
	size_t count;
};

struct shape {
	const char *name;
	size_t max_size;
	void (*link)(struct chain chain, size_t position);
	void (*finish)(void); /* optional */
};

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static uint64_t *volatile root;
static _Atomic size_t held, lost;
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
static uint64_t *block_new(size_t max_size)
{
	const size_t size = MIN_SIZE + random_below(max_size - MIN_SIZE + 1);
	uint64_t *block = malloc(size);

	if (!block)
		err(1, "malloc");
	block[0] = size / sizeof(*block);
	for (size_t i = 1; i < block[0]; i++)
		block[i] = random_data();
	return block;
}

static uintptr_t block_at(struct chain chain, size_t position)
{
	return (uintptr_t)chain.blocks[position % chain.count];
}

/* One pointer makes the chain. Up to two more lead anywhere. */
static void link_as_graph(struct chain chain, size_t position)
{
	uint64_t *block = chain.blocks[position];
	const size_t words = block[0];
	const size_t next = random_below(words);

	for (size_t extra = random_below(3); extra > 0; extra--) {
		const size_t word = (next + 1 + random_below(words - 1)) % words;

		block[word] = block_at(chain, random_word());
	}
	block[next] = block_at(chain, position + 1);
}

static void link_as_list(struct chain chain, size_t position)
{
	chain.blocks[position][0] = position + 1 < chain.count ? block_at(chain, position + 1) : 0;
}

static void link_both_ways(struct chain chain, size_t position)
{
	link_as_list(chain, position);
	chain.blocks[position][1] = position ? block_at(chain, position - 1) : 0;
}

static void link_every_word(struct chain chain, size_t position)
{
	uint64_t *block = chain.blocks[position];

	for (size_t word = 1; word < block[0]; word++)
		block[word] = block_at(chain, random_word());
	link_as_list(chain, position);
}

static void *map_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

/* Makes `place` the only holder of a new block, so a scan that skips it finds a false leak. */
static void hold_block(void *volatile *place, size_t size)
{
	*place = calloc(1, size);
	if (!*place)
		err(1, "calloc");
	held++;
}

static void drop_root(void)
{
	root = NULL;
	lost += atomic_exchange(&held, 0);
}

static void add_buffers(void)
{
	static void *volatile buffers[BUFFERS];

	for (size_t i = 0; i < BUFFERS; i++) {
		hold_block(&buffers[i], BUFFER_SIZE);

		uint64_t *words = buffers[i];
		for (size_t word = 0; word < BUFFER_SIZE / WORD; word++)
			words[word] = random_word() | ADDRESS_LIMIT;
	}
}

static void *hold_and_wait(void *unused)
{
	void *volatile block;

	hold_block(&block, SMALL);
	for (;;)
		pause();
	return NULL;
}

static void start_thread(void *(*run)(void *))
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, NULL))
		errx(1, "cannot start a thread");
}

static void add_threads(void)
{
	const size_t expected = held + THREADS;

	for (size_t i = 0; i < THREADS; i++)
		start_thread(hold_and_wait);
	while (held < expected)
		usleep(TICK_US);
}

/* The holes keep the kernel from merging them. */
static void add_mappings(void)
{
	char *page = map_memory(2 * PAGE * MAPPINGS);

	for (size_t i = 0; i < MAPPINGS; i++, page += 2 * PAGE) {
		munmap(page + PAGE, PAGE);
		hold_block((void **)page, SMALL);
	}
}

static void add_reservation(void)
{
	char *start = map_memory(SPARSE_GIB * GIB);

	madvise(start, SPARSE_GIB * GIB, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < SPARSE_GIB; i++)
		hold_block((void **)(start + i * GIB), SMALL);
}

static const struct shape shapes[] = {
	{ "graph", LARGE, link_as_graph, NULL },
	{ "small", SMALL, link_as_graph, NULL },
	{ "list", SMALL, link_as_list, NULL },
	{ "two-way", SMALL, link_both_ways, NULL },
	{ "pointers", SMALL, link_every_word, NULL },
	{ "lost", SMALL, link_as_graph, drop_root },
	{ "lost-list", SMALL, link_as_list, drop_root },
	{ "buffers", SMALL, link_as_graph, add_buffers },
	{ "threads", SMALL, link_as_graph, add_threads },
	{ "mappings", SMALL, link_as_graph, add_mappings },
	{ "sparse", SMALL, link_as_graph, add_reservation },
};

static const struct shape *find_shape(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		if (strcmp(shapes[i].name, name) == 0)
			return &shapes[i];
	errx(2, "no shape is called %s", name);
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

static __attribute__((noinline)) void build_heap(const struct shape *shape, size_t live,
						 size_t leaks)
{
	const size_t kept = live + live / 5;
	/* The index is mapped so that it leaves no trace: it points at every block. */
	uint64_t **index = map_memory(kept * sizeof(*index));

	held = live;
	lost = leaks;
	for (size_t i = 0; i < kept || leaks > 0;) {
		uint64_t *block = block_new(shape->max_size);

		if (random_below(kept - i + leaks) < leaks)
			leaks--;
		else
			index[i++] = block;
	}
	shuffle(index, kept);
	for (size_t i = 0; i < live; i++) {
		__builtin_prefetch(index[(i + AHEAD) % live]);
		shape->link((struct chain){ index, live }, i);
	}
	for (size_t i = live; i < kept; i++)
		free(index[i]);
	root = index[0];
	munmap(index, kept * sizeof(*index));
	if (shape->finish)
		shape->finish();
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

	if (argc < 3 || argc > 4 || !strtoul(argv[1], NULL, 10))
		errx(2, "usage: heap BLOCKS LEAKS [SHAPE]");
	setvbuf(stdin, input, _IOLBF, sizeof(input));
	setvbuf(stdout, output, _IOLBF, sizeof(output));
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	start_thread(watch_clock);

	build_heap(argc == 4 ? find_shape(argv[3]) : shapes, strtoul(argv[1], NULL, 10),
		   strtoul(argv[2], NULL, 10));
	scrub_stack();
	printf("%zu %zu\n", (size_t)held, (size_t)lost);

	while (fgets(command, sizeof(command), stdin))
		printf("%" PRIu64 "\n",
		       strcmp(command, "lsan\n") ? take_longest_stall() : time_leak_sanitizer());
	_exit(0); /* exit() would run LeakSanitizer once more. */
}
