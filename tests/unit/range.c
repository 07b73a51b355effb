#include "attach/base/range.h"

#include "tests/unit/unit.h"

#define UNIVERSE 200

/* Random ranges, and the same set as one flag for each address. */
static range_vec random_set(uint64_t *seed, bool *members)
{
	range_vec ranges = { 0 };

	memset(members, 0, UNIVERSE);
	for (uint64_t count = random_below(seed, 12); count; count--) {
		const uint64_t start = random_below(seed, UNIVERSE - 30),
			       size = random_below(seed, 30);

		assert_ok(ranges_add(&ranges, (struct range){ start, start + size }));
		memset(members + start, true, size);
	}
	ranges_normalise(&ranges);
	return ranges;
}

START_TEST(sets_agree_with_flags)
{
	for (uint64_t round = 0, seed = 1; round < 300; round++) {
		bool in_first[UNIVERSE], in_second[UNIVERSE];
		AUTO_VEC range_vec first = random_set(&seed, in_first);
		AUTO_VEC range_vec second = random_set(&seed, in_second);
		uint64_t size = 0, in_upper_half = 0;

		assert_ok(ranges_subtract(&first, &second));
		for (uint64_t at = 0; at < UNIVERSE; at++) {
			const bool left = in_first[at] && !in_second[at];

			if (ranges_have(&first, at) != left)
				ck_abort_msg("round %lu, address %lu", round, at);
			size += left;
			in_upper_half += left && at >= UNIVERSE / 2;
		}
		ck_assert_uint_eq(ranges_size(&first), size);
		ck_assert_uint_eq(
			ranges_overlap_size(&first, (struct range){ UNIVERSE / 2, UNIVERSE }),
			in_upper_half);
	}
}
END_TEST

UNIT_SUITE(range, sets_agree_with_flags)
