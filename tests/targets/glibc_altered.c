/* Finds malloc's own structures, to alter them as another glibc might or to point at them. */
#include <gnu/libc-version.h>

#include "tests/targets/scenario.h"

enum {
	ARENA_HEAD_WORDS = 15, /* before the bins, at most */
	BIN_WORDS = 2 * 127,
	WORDS_AFTER_BINS = 7,
	SETTINGS_WORDS = 14,
	COUNT_AFTER_TOP_PAD = 4, /* until 2.34 */
	NEARBY_WORDS = 512,
	TLS_WORDS = 32,
	ODD_TOP_PAD = 0x2a5a0
};

static void state_version(void)
{
	char *dot;

	truth_fact("major", strtol(gnu_get_libc_version(), &dot, 10));
	truth_fact("minor", strtol(dot + 1, NULL, 10));
}

/* A chunk alone in a bin links to that bin's head, which is taken for a chunk too. */
static uintptr_t *find_bins(void)
{
	free(malloc(1));

	uintptr_t **freed = malloc(LARGE);
	alloc_lost(LARGE);
	free(freed);

	uintptr_t *bin = freed[0] + 2; /* NOLINT(clang-analyzer-unix.Malloc) */
	/* Some versions pass over the first bin. An empty one links to itself. */
	while (bin[-2] == (uintptr_t)(bin - 4))
		bin -= 2;
	return bin;
}

static void shorten_arena(void)
{
	uintptr_t *after_bins = find_bins() + BIN_WORDS;

	memmove(after_bins, after_bins + 1, WORDS_AFTER_BINS * sizeof(*after_bins));
}

/* The second word of mp_. */
static uintptr_t *find_top_pad(void)
{
	REQUIRE(mallopt(M_TOP_PAD, ODD_TOP_PAD));

	uintptr_t *word = find_bins() - NEARBY_WORDS;
	while (*word != ODD_TOP_PAD)
		word++;
	return word;
}

static void use_an_arena(void)
{
	alloc_lost(SMALL);
}

/* As a lost update does, where threads count mmapped blocks with no lock. */
static void spoil_count(void)
{
	truth_start_thread(use_an_arena);
	*(int *)(find_top_pad() + COUNT_AFTER_TOP_PAD) = -1;
}

static void reverse_settings(void)
{
	uintptr_t *top_pad = find_top_pad();

	for (uintptr_t *low = top_pad, *high = low + SETTINGS_WORDS - 1; low < high;
	     low++, high--) {
		const uintptr_t word = *low;

		*low = *high;
		*high = word;
	}
}

static __thread volatile uintptr_t copies[ARENA_HEAD_WORDS + 2 * TLS_WORDS];

/* A structure copied from the stack can bring the arena's address into the program's own TLS. */
static void copy_arena_to_tls(void)
{
	const uintptr_t *bins = find_bins();

	for (size_t i = 0; i < ARENA_HEAD_WORDS; i++)
		copies[TLS_WORDS + i] = (uintptr_t)(bins - i);
	if (has_option("beside-a-block"))
		copies[TLS_WORDS + ARENA_HEAD_WORDS] = (uintptr_t)alloc_kept(LARGE);

	void *cached = truth_alloc("cached", SMALL, TRUTH_GONE);
	alloc_kept(SMALL);
	free(cached);
}

/* A tcache is the only large block that malloc's thread-local variables point to. */
static void enlarge_tcache(void)
{
	char **tls = (char **)pthread_self(); /* NOLINT(performance-no-int-to-ptr) */
	char *larger = truth_clear(malloc(LARGE));

	free(malloc(SMALL));
	alloc_lost(LARGE);
	for (char **word = tls - COUNT_OF(copies) - TLS_WORDS; word < tls; word++) {
		if (*word > larger - LARGE && *word < larger + 2 * LARGE &&
		    malloc_usable_size(*word) > 512) {
			*word = larger;
			truth_fact("tcache", true);
		}
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "version", state_version },	       { "arena", shorten_arena },
		{ "settings", reverse_settings },      { "spoilt-count", spoil_count },
		{ "arena-in-tls", copy_arena_to_tls }, { "tcache", enlarge_tcache },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
