/* Small heaps with some of everything that the heap walker reads, for the fuzzers to start from. */
#include "tests/targets/scenario.h"

/* More than a tcache bin holds, so that the rest go to the arena's lists. */
static void free_many(size_t size, size_t count)
{
	void *blocks[20];

	for (size_t i = 0; i < count; i++) {
		blocks[i] = malloc(size);
		keep(malloc(24));
	}
	for (size_t i = 0; i < count; i++)
		free(blocks[i]);
}

static void bins(void)
{
	void **lost = alloc_lost(SMALL);

	lost[0] = lost;
	lost[1] = alloc_lost(SMALL);
	alloc_kept(SMALL)[1] = (char *)truth_alloc("inside", SMALL, TRUTH_MAYBE_LEAKED) + 16;
	free_many(136, 18);
	free_many(1100, 2);
	keep(malloc(1200)); /* sorts what has been freed so far */
	free_many(1300, 1);
	free_many(40, 18);
}

static void mmapped(void)
{
	keep(malloc(MMAPPED));
	keep(memalign(PAGE, MMAPPED));
	free_many(40, 1);
}

static void grow(void)
{
	for (int i = 0; i < 3; i++)
		keep(malloc(100 * KIB));
}

static void foreign_sbrk(void)
{
	keep(malloc(SMALL));
	REQUIRE((intptr_t)sbrk(PAGE + 8) != -1);
	grow();
}

static void blocked_brk(void)
{
	keep(malloc(SMALL));
	REQUIRE(mmap(sbrk(0), PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
		MAP_FAILED);
	grow();
}

static void two_heaps(void)
{
	REQUIRE(mallopt(M_MMAP_MAX, 0));
	keep(malloc(40 * MIB));
	keep(malloc(40 * MIB));
}

static void *free_some(void *unused)
{
	free_many(40, 2);
	return malloc(SMALL);
}

static void exited_thread(void)
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, free_some, NULL) == 0);
	REQUIRE(pthread_join(thread, NULL) == 0);
}

static void dormant(void)
{
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "bins", bins },
		{ "mmapped", mmapped },
		{ "foreign-sbrk", foreign_sbrk },
		{ "blocked-brk", blocked_brk },
		{ "two-heaps", two_heaps },
		{ "exited-thread", exited_thread },
		{ "dormant", dormant },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
