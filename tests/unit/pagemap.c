#include "attach/live/pagemap.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "tests/unit/unit.h"

#define PAGES 5000

static void assert_same(const range_vec *found, const range_vec *expected)
{
	ck_assert_uint_eq(found->count, expected->count);
	ck_assert_mem_eq(found->items, expected->items, found->count * sizeof(struct range));
}

START_TEST(both_ways_find_exactly_the_written_pages)
{
	AUTO_CLOSE const int pagemap = open("/proc/self/pagemap", O_RDONLY);
	char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	const struct range all = { (uintptr_t)memory, (uintptr_t)memory + PAGES * PAGE };
	AUTO_VEC range_vec written = { 0 };
	AUTO_VEC range_vec found = { 0 };
	CLEANUP(page_census_free) struct page_census census = { 0 };
	uint64_t seed = 1;

	ck_assert_ptr_ne(memory, MAP_FAILED);
	madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
	for (uint64_t at = 0; at < PAGES * PAGE; at += PAGE) {
		if (random_below(&seed, 3))
			continue;
		memory[at] = 1;
		assert_ok(ranges_add(&written,
				     (struct range){ all.start + at, all.start + at + PAGE }));
	}

	assert_ok(pagemap_find(pagemap, all, PAGES_PRIVATE, &found, &census));
	assert_same(&found, &written);
	assert_same(&census.anonymous, &written);

	/* Reading maps the zero page, which is in no RSS. */
	for (uint64_t at = 0; at < PAGES * PAGE; at += PAGE)
		ck_assert_int_le(((volatile char *)memory)[at], 1);
	found.count = census.anonymous.count = 0;
	assert_ok(pagemap_find(pagemap, all, PAGES_PRIVATE, &found, &census));
	assert_ok(page_census_drop_zero_pages(&census, ranges_size(&written)));
	assert_same(&census.anonymous, &written);
	if (pagemap_can_scan(pagemap)) {
		found.count = census.anonymous.count = 0;
		assert_ok(pagemap_scan(pagemap, all, PAGES_PRIVATE, &found, &census));
		assert_same(&found, &written);
		assert_same(&census.anonymous, &written);
	}
}
END_TEST

UNIT_SUITE(pagemap, both_ways_find_exactly_the_written_pages)
