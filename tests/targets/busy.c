/*
 * `busy THREADS`: threads that do nothing but allocate, reallocate, pass blocks to each other, exit
 * and get replaced. With 0, the main thread does it alone, and so malloc takes no lock.
 *
 * Nothing is lost until SIGUSR1 asks for it. Blocks hold the only pointers to other blocks, so
 * that one wrongly taken for free shows as a leak.
 */
#include "tests/targets/scenario.h"

/* If so, threads spend their time waiting for the lock on whole pages, and touch few of those. */
#ifndef MOSTLY_HUGE
#define MOSTLY_HUGE 0
#endif

enum {
	SLOTS = 256,
	LONGEST_LIFE = 40000, /* in steps */
	LOST_BLOCKS = 64
};

struct node {
	struct node *child;
	size_t size;
	size_t seal; /* the complement of the size */
};

static struct node *slots[SLOTS];
static unsigned seeds;
static volatile sig_atomic_t asked_to_lose;

static size_t below(unsigned *seed, size_t limit)
{
	return (size_t)rand_r(seed) % limit;
}

static size_t any_size(unsigned *seed)
{
	const size_t dice = below(seed, 256);

	if (dice < (MOSTLY_HUGE ? 200 : 1))
		return MMAPPED + below(seed, MMAPPED);
	return sizeof(struct node) + below(seed, dice < 8 ? 64 * KIB : dice < 96 ? LARGE : 128);
}

static void *allocate(unsigned *seed, size_t size)
{
	const size_t alignment = (size_t)32 << below(seed, 9);
	void *block = NULL;

	switch (below(seed, 8)) {
	case 0:
		return MOSTLY_HUGE ? malloc(size) : calloc(1, size);
	case 1:
		REQUIRE(posix_memalign(&block, alignment, size) == 0);
		return block;
	default:
		return malloc(size);
	}
}

static struct node *make_node(unsigned *seed, struct node *child)
{
	const size_t size = any_size(seed);
	struct node *node = allocate(seed, size);

	REQUIRE(node);
	*node = (struct node){ child, size, ~size };
	return node;
}

static struct node *resize(unsigned *seed, struct node *node)
{
	const size_t size = any_size(seed);

	node = realloc(node, size);
	REQUIRE(node);
	node->size = size;
	node->seal = ~size;
	return node;
}

static void free_chain(struct node *node)
{
	while (node) {
		struct node *child = node->child;

		REQUIRE(node->seal == ~node->size);
		node->child = NULL;
		free(node);
		node = child;
	}
}

static struct node *swap_with_any_slot(unsigned *seed, struct node *node)
{
	return __atomic_exchange_n(&slots[below(seed, SLOTS)], node, __ATOMIC_ACQ_REL);
}

static void step(unsigned *seed)
{
	struct node *node = swap_with_any_slot(seed, NULL);

	node = node && !MOSTLY_HUGE && below(seed, 2) ? resize(seed, node) : make_node(seed, node);
	free_chain(swap_with_any_slot(seed, node));
	if (below(seed, 20000) == 0)
		malloc_trim(0);
}

/* Half of the threads are joined by their successors, and the others clean up after themselves. */
static void *work(void *predecessor)
{
	unsigned seed = __atomic_add_fetch(&seeds, 1, __ATOMIC_RELAXED);
	pthread_t successor;

	if (predecessor)
		REQUIRE(pthread_join((pthread_t)predecessor, NULL) == 0);
	for (size_t life = below(&seed, LONGEST_LIFE); life; life--)
		step(&seed);

	const bool detached = below(&seed, 2);
	if (detached)
		REQUIRE(pthread_detach(pthread_self()) == 0);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	void *self = detached ? NULL : (void *)pthread_self();
	REQUIRE(pthread_create(&successor, NULL, work, self) == 0);
	return NULL;
}

static void ask_to_lose(int signal)
{
	asked_to_lose = true;
}

static NOINLINE void lose_blocks(void)
{
	for (int i = 0; i < LOST_BLOCKS; i++)
		alloc_lost(LARGE);
	asked_to_lose = false;
	truth_say("ready");
}

int main(int argc, char **argv)
{
	unsigned seed = 0;
	pthread_t thread;

	REQUIRE(argc == 2);
	const long threads = strtol(argv[1], NULL, 10);

	truth_init();
	REQUIRE(signal(SIGUSR1, ask_to_lose) != SIG_ERR);
	/* Left to itself, the threshold would soon rise above every size. */
	REQUIRE(mallopt(M_MMAP_THRESHOLD, 256 * 1024));
	for (int i = 0; i < 4 * SLOTS; i++)
		step(&seed);
	for (long i = 0; i < threads; i++)
		REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0);
	truth_say("ready");

	for (;;) {
		if (threads)
			usleep(10000);
		else
			step(&seed);
		if (asked_to_lose)
			lose_blocks();
	}
}
