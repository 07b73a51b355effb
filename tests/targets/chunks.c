/* Every kind of chunk that malloc makes, some kept, some lost and some freed. */
#include "tests/targets/scenario.h"

static void of_every_size(void)
{
	for (size_t size = 1; size < 100 * KIB; size += 1 + size / 16) {
		alloc_lost(size);
		alloc_kept(size);
	}
}

/* The neighbours stay allocated, so that each freed block stays one of its own. */
static void free_many(size_t count)
{
	void **doomed = NULL;

	for (size_t i = 0; i < count; i++) {
		void **block = truth_alloc("freed", SMALL, TRUTH_FREE);

		*block = doomed;
		doomed = block;
		alloc_lost(SMALL);
	}
	alloc_kept(SMALL);
	while (doomed) {
		void **next = *doomed;

		free(doomed);
		doomed = next;
	}
}

static void free_a_few(void)
{
	free_many(5);
}

static void in_many_threads(void)
{
	for (int i = 0; i < 12; i++)
		truth_start_thread(free_a_few);
	free_a_few();
}

static void *foreign[5];

static void free_foreign(void)
{
	alloc_kept(SMALL); /* some versions make the tcache only on a first malloc */
	for (size_t i = 0; i < COUNT_OF(foreign); i++)
		free(foreign[i]);
}

static void freed_by_another_thread(void)
{
	for (size_t i = 0; i < COUNT_OF(foreign); i++) {
		foreign[i] = truth_alloc("freed", SMALL, TRUTH_FREE);
		alloc_kept(SMALL);
	}
	truth_start_thread(free_foreign);
}

static void in_long_fastbin(void)
{
	free_many(10000);
}

/* A heap of a thread's arena ends at 64 MiB. These are fresh, and so need no clearing. */
static void in_three_heaps(void)
{
	const size_t size = 100 * KIB;

	for (size_t total = 0; total < 150 * MIB; total += 2 * size) {
		truth_block("lost", malloc(size), TRUTH_LEAKED);
		keep(truth_block("kept", malloc(size), TRUTH_REACHED));
	}
}

static void hold_in_last_word(void **holder, const char *state)
{
	holder[malloc_usable_size(holder) / sizeof(void *) - 1] = truth_alloc("held", SMALL, state);
}

/* Each block holds another, so that its contents are shown to be scanned to the end. */
static void keep_and_lose(void *kept, void *lost)
{
	hold_in_last_word(keep(truth_block("kept", truth_clear(kept), TRUTH_REACHED)),
			  TRUTH_REACHED);
	hold_in_last_word(truth_block("lost", truth_clear(lost), TRUTH_LEAKED), TRUTH_LEAKED);
}

/* Otherwise freeing an mmapped chunk raises it. */
static void pin_mmap_threshold(void)
{
	REQUIRE(mallopt(M_MMAP_THRESHOLD, 128 * KIB));
}

/* Neighbours merge into one mapping, and the freed one splits it again. */
static void mmapped(void)
{
	pin_mmap_threshold();
	void *freed = truth_alloc("freed", MMAPPED, TRUTH_GONE);
	for (size_t size = MMAPPED - 32; size <= MMAPPED; size += 8)
		keep_and_lose(malloc(size), malloc(size));
	free(freed);
}

static void aligned_small(void)
{
	for (size_t alignment = 32; alignment <= 4 * PAGE; alignment *= 2)
		keep_and_lose(memalign(alignment, SMALL), memalign(alignment, LARGE));
}

static void aligned_mmapped(void)
{
	pin_mmap_threshold();
	for (size_t alignment = 32; alignment <= 256 * KIB; alignment *= 2)
		keep_and_lose(memalign(alignment, MMAPPED), memalign(alignment, MMAPPED));
}

static void *resized(size_t alignment, size_t from, size_t to)
{
	void *block = memalign(alignment, from);

	if (from < to && to < LARGE)
		alloc_kept(SMALL); /* in its way, so that it moves */
	return realloc(block, to);
}

static void reallocated(void)
{
	static const size_t sizes[][2] = {
		{ SMALL, LARGE },   { SMALL, 4 * SMALL },     { LARGE, SMALL },
		{ SMALL, MMAPPED }, { MMAPPED, 2 * MMAPPED }, { 2 * MMAPPED, MMAPPED },
		{ MMAPPED, SMALL },
	};

	pin_mmap_threshold();
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		for (size_t alignment = 16; alignment <= PAGE; alignment *= 16)
			keep_and_lose(resized(alignment, sizes[i][0], sizes[i][1]),
				      resized(alignment, sizes[i][0], sizes[i][1]));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "sizes", of_every_size },
		{ "threads", in_many_threads },
		{ "foreign-free", freed_by_another_thread },
		{ "long-fastbin", in_long_fastbin },
		{ "three-heaps", in_three_heaps },
		{ "mmapped", mmapped },
		{ "aligned-small", aligned_small },
		{ "aligned-mmapped", aligned_mmapped },
		{ "reallocated", reallocated },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
