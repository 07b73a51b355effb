/*
 * Pointers that are not to the start of a block. The states announced are the default ones; the
 * names say what an option changes. With --strict every "idiom" is MAYBE_LEAKED, and with
 * --unaligned every "packed" is reached.
 */
#include "tests/targets/scenario.h"

enum {
	MANY = 100
};

static volatile uintptr_t roots[1024];
static size_t root_count;

static void point(const void *block, uintptr_t offset)
{
	REQUIRE(root_count < COUNT_OF(roots));
	roots[root_count++] = (uintptr_t)block + offset;
}

/* A block whose last word but one holds another, which so shares its fate. */
static char *alloc_pair(const char *name, size_t size, const char *state)
{
	void **block = truth_alloc(name, size, state);

	block[malloc_usable_size(block) / sizeof(void *) - 2] = truth_alloc(name, SMALL, state);
	return (char *)block;
}

static char *alloc_idiom(size_t size)
{
	return alloc_pair("idiom", size, TRUTH_REACHED);
}

static char *alloc_doubtful(size_t size)
{
	return alloc_pair("doubtful", size, TRUTH_MAYBE_LEAKED);
}

static void headers(void)
{
	static const size_t lengths[] = { 1, 3, 16 };

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		for (size_t n = 0; n < MANY; n++)
			point(alloc_idiom(SMALL + 5 * n), lengths[i]);
		point(alloc_idiom(MMAPPED), lengths[i]);
		/* Only a pointer from something reached can be an idiom. */
		alloc_lost(SMALL)[1] = alloc_pair("lost", SMALL, TRUTH_LEAKED) + lengths[i];
	}
	point(alloc_doubtful(SMALL), 2);
	point(alloc_doubtful(SMALL), 24);
}

/* Circular and doubly linked, like the kernel's lists. */
static void list_through_headers(void)
{
	static struct link {
		struct link *next, *previous;
	} head = { &head, &head };

	for (int i = 0; i < MANY; i++) {
		struct link *link = (void *)(alloc_idiom(SMALL) + 32);

		*link = (struct link){ head.next, &head };
		head.next->previous = link;
		head.next = link;
	}
}

static void lone_pointers(void)
{
	static const size_t offsets[] = { 1, 3, 8, 16, 40 };
	const char *popular = alloc_doubtful(SMALL);

	for (size_t i = 0; i < COUNT_OF(offsets); i++) {
		point(alloc_doubtful(SMALL), offsets[i]);
		point(alloc_doubtful(MMAPPED), offsets[i]);
	}
	/* Neither many pointers to one block, nor many to blocks held anyway, make a habit. */
	for (int i = 0; i < MANY; i++) {
		point(popular, 3);
		point(alloc_kept(SMALL), 16);
	}
}

static void false_cookies(void)
{
	static const size_t counts[] = { LARGE + 100, LARGE / 2 + 100, SIZE_MAX };

	for (size_t word = 0; word < 2; word++) {
		for (size_t i = 0; i < COUNT_OF(counts); i++) {
			size_t *block = (void *)alloc_doubtful(LARGE);

			block[word] = counts[i];
			point(block, (word + 1) * sizeof(*block));
		}
	}
}

/* The second word of a thread's descriptor points at the second 16-byte entry of its DTV. */
static void announce_dtv(void)
{
	char *entries;

	__asm__("mov %%fs:8, %0" : "=r"(entries));
	truth_block("idiom", entries - 16, TRUTH_REACHED);
}

static void dtvs(void)
{
	truth_start_thread(announce_dtv);
	truth_start_thread(announce_dtv);
}

/* The next chunk's header starts in a block's last word. */
static void point_at_next_header(void *block)
{
	point(block, malloc_usable_size(block) - sizeof(size_t));
}

static void chunk_headers(void)
{
	/* So many at one offset would otherwise be a habit. */
	for (int i = 0; i < MANY; i++)
		point_at_next_header(alloc_pair("stale", SMALL, TRUTH_MAYBE_LEAKED));
	point_at_next_header(alloc_pair("stale", LARGE, TRUTH_MAYBE_LEAKED));

	char *held_twice = alloc_doubtful(SMALL);
	point_at_next_header(held_twice);
	point(held_twice, 24);
	point_at_next_header(alloc_kept(SMALL));
}

/* In the smallest block, the next header is where a 16-byte header or cookie would end. */
static void chunk_headers_like_idioms(void)
{
	for (size_t i = 0; i < MANY; i++) {
		size_t *block = truth_alloc("stale", 24, TRUTH_MAYBE_LEAKED);

		block[1] = i % 2;
		point_at_next_header(block);
		point(alloc_idiom(SMALL), 16);
	}
}

static void tags(void)
{
	const uintptr_t lowest = (uintptr_t)1 << 48;

	for (uintptr_t tag = lowest; tag; tag <<= 1)
		point(alloc_doubtful(SMALL), tag);
	point(alloc_doubtful(MMAPPED), 0xffff * lowest);
	alloc_kept(SMALL)[1] = alloc_doubtful(LARGE) + 0x7ff8 * lowest;
	alloc_lost(SMALL)[1] = (char *)alloc_lost(SMALL) + lowest;
	point(alloc_kept(SMALL), lowest);
	/* A tag is no part of any idiom. */
	for (int i = 0; i < MANY; i++)
		point(alloc_doubtful(SMALL), 0xbeef * lowest + 16);
}

static void pack_at(char *place)
{
	const char *block = alloc_pair("packed", SMALL, TRUTH_LEAKED);

	memcpy(place, &block, sizeof(block));
}

static void pack_at_every_offset(char *area)
{
	for (size_t offset = 1; offset < 8; offset++)
		pack_at(area + 32 * offset + offset);
}

/* One across every page boundary, and so across that of any window, wherever windows start. */
static void pack_across_pages(char *area, size_t size)
{
	for (size_t at = 2 * PAGE - (uintptr_t)area % PAGE; at + PAGE < size; at += PAGE)
		pack_at(area + at - 1 - at / PAGE % 5);
}

static void packed(void)
{
	static char global[512];

	pack_at_every_offset(global);
	pack_at_every_offset((char *)alloc_kept(sizeof(global)));
	alloc_lost(LARGE);
}

static void packed_across_pages(void)
{
	static char global[MIB];

	pack_across_pages(global, sizeof(global));
	pack_across_pages(map_anonymous(MIB, MAP_PRIVATE), MIB);
	pack_across_pages((char *)alloc_kept(MIB), MIB);
	for (int i = 0; i < 8; i++)
		pack_across_pages((char *)alloc_kept(100 * KIB), 100 * KIB);
}

static void packed_in_lost_block(void)
{
	const void *block = alloc_lost(SMALL);

	memcpy((char *)alloc_lost(SMALL) + 3, &block, sizeof(block));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "headers", headers },
		{ "list", list_through_headers },
		{ "lone", lone_pointers },
		{ "false-cookies", false_cookies },
		{ "dtv", dtvs },
		{ "chunk-headers", chunk_headers },
		{ "chunk-headers-like-idioms", chunk_headers_like_idioms },
		{ "tags", tags },
		{ "packed", packed },
		{ "packed-across-pages", packed_across_pages },
		{ "packed-in-lost-block", packed_in_lost_block },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
