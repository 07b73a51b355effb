/* Heaps whose shapes are hard to draw. */
#include <malloc.h>
#include <sys/prctl.h>

#include "tests/targets/scenario.h"

#define MANY_REGIONS 20000

static NOINLINE void many_regions(void)
{
	const long count = has_option("more") ? 3 * MANY_REGIONS : MANY_REGIONS;

	REQUIRE(mallopt(M_TOP_PAD, 0) && mallopt(M_MMAP_THRESHOLD, PAGE));
	for (long i = 0; i < count; i++)
		keep(malloc(2 * PAGE));
	truth_fact("regions", count);
}

/* A little that is in use, among gibibytes that were never touched. */
static NOINLINE void sparse(void)
{
	REQUIRE(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
	for (size_t i = 0; i < 8; i++) {
		char *block = (char *)keep(malloc(256 * MIB));

		for (size_t at = MIB; at < 256 * MIB; at += 64 * MIB)
			block[at] = 1;
	}
	for (size_t i = 0; i < 2000; i++)
		keep(truth_clear(malloc(KIB)));
	alloc_lost(SMALL);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "many-regions", many_regions },
		{ "sparse", sparse },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
