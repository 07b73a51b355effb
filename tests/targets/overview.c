/*
 * Heaps for plumber heap. Commands:
 *
 *	mallopt PARAMETER VALUE
 *	cycle SIZE	allocates a block and frees it
 *	libc		allocates from glibc, whatever has displaced it
 *	count		states what the allocator itself says
 */
#include "tests/targets/scenario.h"

#define THREADS 3
#define MANY 1100

/* Each size has more freed than a tcache holds, and none of them touch. */
static void mix_sizes(void)
{
	static const size_t sizes[] = { 1, 24, 56, 120, 129, 500, 1000, LARGE, 4097, 40000 };
	void *doomed[COUNT_OF(sizes)][20];

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		for (size_t j = 0; j < COUNT_OF(doomed[i]); j++) {
			doomed[i][j] = truth_alloc("freed", sizes[i], TRUTH_GONE);
			alloc_kept(sizes[i] < sizeof(void *) ? sizeof(void *) : sizes[i]);
		}
	}
	alloc_lost(SMALL);
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		for (size_t j = 0; j < COUNT_OF(doomed[i]); j++)
			free(doomed[i][j]);
}

static void mixed(void)
{
	keep(truth_alloc("large", MMAPPED, TRUTH_REACHED));
#ifndef ALIGNS_INSIDE_BLOCKS
	keep(truth_block("aligned", truth_clear(memalign(64 * KIB, MMAPPED)), TRUTH_REACHED));
#endif
	for (int i = 0; i < THREADS; i++)
		truth_start_thread(mix_sizes);
	mix_sizes();
}

static void many_large(void)
{
	for (int i = 0; i < MANY; i++)
		keep(malloc(MMAPPED));
}

/* The main arena goes on in mappings, once something lies in the way of the break. */
static void scattered(void)
{
	alloc_kept(SMALL);

	char *page = (char *)sbrk(0) + -(uintptr_t)sbrk(0) % PAGE;
	REQUIRE(mmap(page, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == page);
	for (int stretch = 0; stretch < 12; stretch++) {
		for (int i = 0; i < 16; i++)
			keep(malloc(64 * KIB));
		map_anonymous(PAGE, MAP_SHARED);
	}
	mix_sizes();
}

static void overrun(void)
{
	char *culprit = (char *)alloc_kept(LARGE);

	for (int i = 0; i < 100; i++)
		alloc_kept(LARGE);
	memset(culprit + malloc_usable_size(culprit), 'x', sizeof(size_t));
}

static void one_block(void)
{
	alloc_kept(SMALL);
}

#ifdef GLIBC_MALLOC
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
extern void *__libc_malloc(size_t size);

static void count(void)
{
#if __GLIBC_PREREQ(2, 33)
	const struct mallinfo2 info = mallinfo2();
#else
	const struct mallinfo info = mallinfo();
#endif

	truth_fact("arena", (long)info.arena);
	truth_fact("ordblks", (long)info.ordblks);
	truth_fact("smblks", (long)info.smblks);
	truth_fact("hblks", (long)info.hblks);
	truth_fact("hblkhd", (long)info.hblkhd);
	truth_fact("uordblks", (long)info.uordblks);
	truth_fact("fordblks", (long)info.fordblks);
	truth_fact("keepcost", (long)info.keepcost);
}
#else
extern int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
extern int MallocExtension_GetNumericProperty(const char *, size_t *) __attribute__((weak));

static void state_control(const char *name)
{
	size_t value = 0, size = sizeof(value);

	if (mallctl && mallctl(name, &value, &size, NULL, 0) == 0)
		truth_fact(name, (long)value);
}

static void state_property(const char *name)
{
	size_t value;

	if (MallocExtension_GetNumericProperty && MallocExtension_GetNumericProperty(name, &value))
		truth_fact(name, (long)value);
}

static void count(void)
{
	state_control("arenas.page");
	state_control("arenas.quantum");
	state_property("generic.heap_size");
	state_property("tcmalloc.thread_cache_free_bytes");
	state_property("tcmalloc.transfer_cache_free_bytes");
}
#endif

static void obey(const char *command)
{
	int parameter, value;

	/* NOLINTBEGIN(cert-err34-c): the test is trusted */
	if (sscanf(command, "mallopt %d %d", &parameter, &value) == 2)
		truth_fact("accepted", mallopt(parameter, value));
	else if (sscanf(command, "cycle %d", &value) == 1)
		free(truth_alloc("cycled", (size_t)value, TRUTH_GONE));
#ifdef GLIBC_MALLOC
	else if (strcmp(command, "libc") == 0)
		keep(__libc_malloc(SMALL));
#endif
	else
		count();
	/* NOLINTEND(cert-err34-c) */
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "mixed", mixed },	{ "many-large", many_large }, { "scattered", scattered },
		{ "overrun", overrun }, { "one-block", one_block },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
