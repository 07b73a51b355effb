/* The shapes that glibc's heap takes when a program is unusual, or malloc is set up unusually. */
#include "tests/targets/scenario.h"

#ifdef TLS_SIZE
static __thread volatile char large_tls[TLS_SIZE] __attribute__((aligned(64), used));
#endif

static void hold_at_end(void **holder, const char *state)
{
	holder[malloc_usable_size(holder) / sizeof(void *) - 1] = truth_alloc("held", SMALL, state);
}

/*
 * Blocks in every state, in about `bytes` of heap. Those freed fill the tcache and spill into the
 * other bins, and each still points to a lost one.
 */
static NOINLINE void populate(size_t bytes)
{
	static const size_t sizes[] = { 24, SMALL, 4 * SMALL, 24, SMALL, LARGE, 9 * KIB };
	void **doomed = NULL;

	for (size_t i = 0, total = 0; total < bytes; i++) {
		const size_t size = sizes[i % COUNT_OF(sizes)];
		void **freed = truth_alloc("freed", size, TRUTH_GONE);

		freed[0] = doomed;
		freed[2] = alloc_lost(size);
		doomed = freed;
		hold_at_end(alloc_kept(size), TRUTH_REACHED);
		total += 3 * size;
	}
	while (doomed) {
		void **next = doomed[0];

		free(doomed);
		doomed = next;
	}
}

/* More than the top chunk has to spare, so that the arena must grow. */
static void grow(void)
{
	populate(800 * KIB);
}

/* The memory holds the only pointers to two blocks, and a likeness of a chunk's header. */
static void take_with_sbrk(size_t size)
{
	void *first = truth_alloc("held", SMALL, TRUTH_REACHED);
	void *last = truth_alloc("held", SMALL, TRUTH_REACHED);
	char *gap = sbrk((intptr_t)size);

	REQUIRE((intptr_t)gap != -1);

	void **words = (void **)(gap + -(uintptr_t)gap % 16);
	const size_t count = (size_t)(gap + size - (char *)words) / sizeof(*words);
	words[0] = first;
	((size_t *)words)[3] = 0x51;
	words[count - 1] = last;
}

static void foreign_sbrk(void)
{
	const size_t excess = has_option("unaligned") ? 1003 : 0;

	for (size_t pages = 1; pages <= 64; pages *= 4) {
		grow();
		take_with_sbrk(pages * PAGE + excess);
	}
	grow();
}

static void sbrk_at_both_ends(void)
{
	REQUIRE((intptr_t)sbrk(1003) != -1);
	grow();
	take_with_sbrk(5 * PAGE);
}

static void *block_brk(void)
{
	char *end = sbrk(0);
	char *wanted = end + -(uintptr_t)end % PAGE + 2 * PAGE;

	REQUIRE(mmap(wanted, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == wanted);
	return wanted;
}

/* glibc falls back on mmap a mebibyte at a time. */
static void grow_without_brk(void)
{
	populate(2 * MIB);
	*(void **)map_anonymous(PAGE, MAP_PRIVATE) = truth_alloc("held", SMALL, TRUTH_REACHED);
	populate(2 * MIB);
}

static void brk_blocked_from_start(void)
{
	block_brk();
	grow_without_brk();
}

static void brk_blocked(void)
{
	grow();
	brk_blocked_from_start();
}

static void brk_blocked_after_sbrk(void)
{
	foreign_sbrk();
	take_with_sbrk(PAGE);
	brk_blocked_from_start();
}

/* Once brk has failed, glibc no longer counts the gaps in what it gives. */
static void brk_blocked_for_a_while(void)
{
	grow();
	take_with_sbrk(3 * PAGE);
	grow();
	void *obstacle = block_brk();
	grow_without_brk();
	REQUIRE(munmap(obstacle, PAGE) == 0);
	populate(2 * MIB);
	take_with_sbrk(2 * PAGE);
	populate(2 * MIB);
}

static void set_by_mallopt(void)
{
	REQUIRE(mallopt(M_MMAP_THRESHOLD, 8 * KIB) && mallopt(M_MMAP_MAX, 0) &&
		mallopt(M_TOP_PAD, 5000) && mallopt(M_TRIM_THRESHOLD, 0) &&
		mallopt(M_ARENA_TEST, 2));
	if (has_option("blocked"))
		block_brk();
	grow();
}

static void largest_fastbins(void)
{
	mallopt(M_MXFAST, 160); /* which fails where there are none */
	for (size_t size = 24; size <= 168; size += 16) {
		void *doomed[40];

		for (size_t i = 0; i < COUNT_OF(doomed); i++)
			doomed[i] = truth_alloc("freed", size, TRUTH_GONE);
		alloc_lost(size);
		for (size_t i = 0; i < COUNT_OF(doomed); i++)
			free(doomed[i]);
	}
}

/*
 * A heap ends at 64 MiB or at four huge pages, with a top chunk that is then freed or too small to
 * free. The blocks are too large to have been used before, and so need no clearing.
 */
static void several_heaps(void)
{
	const size_t heap = has_option("huge-pages") ? 8 * MIB : 64 * MIB, piece = 100 * KIB;

	grow();
	for (size_t left_over = 32; left_over <= 80; left_over += 16) {
		size_t room;

		do {
			char *block = malloc(piece);

			keep(truth_block("kept", block, TRUTH_REACHED));
			room = -(uintptr_t)(block + malloc_usable_size(block) - 8) % heap;
		} while (room > piece + 20 * KIB);
		truth_block("lost", malloc(room - left_over - 8), TRUTH_LEAKED);
	}
	grow();
}

static pthread_barrier_t together;

static void *populate_and_exit(void *id)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

	*(long *)id = thread_id();
	if (has_option("in-turn")) /* each takes the arena of the last, and what it freed */
		pthread_barrier_wait(&together);
	pthread_mutex_lock(&mutex);
	populate(200 * KIB);
	pthread_mutex_unlock(&mutex);
	if (!has_option("in-turn"))
		pthread_barrier_wait(&together);
	return NULL;
}

/* More of them than glibc keeps stacks for. */
static void exited_threads(void)
{
	static pthread_t threads[7];
	static long ids[COUNT_OF(threads)];

	REQUIRE(pthread_barrier_init(&together, NULL, COUNT_OF(threads) + 1) == 0);
	for (size_t i = 0; i < COUNT_OF(threads); i++) {
		REQUIRE(pthread_create(&threads[i], NULL, populate_and_exit, &ids[i]) == 0);
		REQUIRE(!has_option("detached") || pthread_detach(threads[i]) == 0);
	}
	pthread_barrier_wait(&together);
	for (size_t i = 0; i < COUNT_OF(threads); i++) {
		REQUIRE(!has_option("joined") || pthread_join(threads[i], NULL) == 0);
		while (syscall(SYS_tgkill, getpid(), ids[i], 0) == 0)
			usleep(200);
	}
}

static void only_mmapped(void)
{
	alloc_kept(MMAPPED)[1] = truth_alloc("held", MMAPPED, TRUTH_REACHED);
	alloc_lost(MMAPPED);
}

/* glibc's own blocks are mmapped too. */
static void all_mmapped(void)
{
	REQUIRE(mallopt(M_MMAP_THRESHOLD, 0));
	free(truth_alloc("freed", SMALL, TRUTH_GONE));
	only_mmapped();
	REQUIRE(mallopt(M_MMAP_THRESHOLD, 128 * KIB));
	grow();
}

/* The neighbours stay allocated, so that each freed block stays one of its own. */
static void fill_tcache(void)
{
	void *doomed[5];

	for (size_t i = 0; i < COUNT_OF(doomed); i++) {
		doomed[i] = truth_alloc("cached", SMALL, TRUTH_FREE);
		alloc_lost(SMALL);
	}
	alloc_kept(SMALL); /* for malloc's dead frames to point into */
	for (size_t i = 0; i < COUNT_OF(doomed); i++)
		free(doomed[i]);
}

static void in_threads(void)
{
	for (int i = 0; i < 3; i++)
		truth_start_thread(fill_tcache);
	fill_tcache();
}

static void fork_here(void)
{
	become_worker();
	stay_here();
}

static void forked(void)
{
	alloc_kept(2 * MIB); /* which merges with the mapping of the first thread's descriptor */
	truth_start_thread(fill_tcache);
	truth_start_thread(fill_tcache);
	fill_tcache();
	truth_scrub();
	if (has_option("by-thread"))
		truth_start_thread(fork_here);
	fork_here();
}

static void protect_page_of(void *address, int protection)
{
	REQUIRE(mprotect((char *)address - (uintptr_t)address % PAGE, PAGE, protection) == 0);
}

/* Nothing is allocated afterwards, so even the pages with malloc's headers can be closed. */
static void partly_protected(void)
{
	const int protection = has_option("read-only") ? PROT_READ : PROT_NONE;
	void **const blocks[] = { alloc_kept(5 * PAGE), alloc_lost(5 * PAGE), alloc_kept(MMAPPED),
				  alloc_lost(MMAPPED) };
	const size_t inside = 2 * PAGE / sizeof(void *);

	for (size_t i = 0; i < COUNT_OF(blocks); i++)
		blocks[i][inside] =
			truth_alloc("held", SMALL, i % 2 ? TRUTH_LEAKED : TRUTH_REACHED);
	grow();
	for (size_t i = 0; i < COUNT_OF(blocks); i++) {
		protect_page_of(&blocks[i][inside], protection);
		if (has_option("headers"))
			protect_page_of(blocks[i] - 1, protection);
	}
}

/* mremap keeps a block's distance from the start of its mapping, but not its alignment. */
static void aligned_and_remapped(void)
{
	REQUIRE(mallopt(M_MMAP_THRESHOLD, 128 * KIB));
	for (size_t alignment = 32; alignment <= 4 * MIB; alignment *= 2) {
		void *grown = realloc(memalign(alignment, MMAPPED), 3 * MMAPPED + alignment);
		void *shrunk = realloc(realloc(memalign(alignment, MMAPPED), 9 * MIB), 2 * PAGE);

		hold_at_end(keep(truth_block("grown", grown, TRUTH_REACHED)), TRUTH_REACHED);
		hold_at_end(keep(truth_block("shrunk", shrunk, TRUTH_REACHED)), TRUTH_REACHED);
	}
	alloc_lost(MMAPPED);
}

/* From 2.43, glibc's total of mmapped bytes gains 16 at each step. */
static void often_remapped(void)
{
	void *block = malloc(MMAPPED);

	for (size_t i = 0; i < 1000; i++)
		block = realloc(block, MMAPPED + i % 2 * PAGE);
	hold_at_end(keep(truth_block("kept", block, TRUTH_REACHED)), TRUTH_REACHED);
	alloc_lost(MMAPPED);
}

static void obey(const char *command)
{
	REQUIRE(strcmp(command, "grow") == 0);
	grow();
}

static void do_nothing(void)
{
}

static void *occupy_an_arena(void *unused)
{
	void *volatile block = malloc(SMALL);

	while (block)
		pause();
	return NULL;
}

static void *start_threads_slowly(void *unused)
{
	for (int i = 0; i < 300; i++) {
		pthread_t thread;

		REQUIRE(pthread_create(&thread, NULL, occupy_an_arena, NULL) == 0);
		usleep(1000);
	}
	return occupy_an_arena(NULL);
}

/* The ring keeps leading to arenas that are newer than any list of mappings. */
static void ever_more_arenas(void)
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, start_threads_slowly, NULL) == 0);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "nothing", do_nothing },
		{ "foreign-sbrk", foreign_sbrk },
		{ "sbrk-at-both-ends", sbrk_at_both_ends },
		{ "brk-blocked", brk_blocked },
		{ "brk-blocked-from-start", brk_blocked_from_start },
		{ "brk-blocked-after-sbrk", brk_blocked_after_sbrk },
		{ "brk-blocked-for-a-while", brk_blocked_for_a_while },
		{ "mallopt", set_by_mallopt },
		{ "largest-fastbins", largest_fastbins },
		{ "several-heaps", several_heaps },
		{ "exited-threads", exited_threads },
		{ "only-mmapped", only_mmapped },
		{ "all-mmapped", all_mmapped },
		{ "threads", in_threads },
		{ "forked", forked },
		{ "protected", partly_protected },
		{ "aligned-and-remapped", aligned_and_remapped },
		{ "often-remapped", often_remapped },
		{ "ever-more-arenas", ever_more_arenas },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
