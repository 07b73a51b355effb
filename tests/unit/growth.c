#include "profile/allocations/growth.h"

#include "attach/base/clock.h"
#include "tests/unit/unit.h"

#define STEPS 1000

enum habit {
	STEADY_RISE,
	RISE_IN_STAIRS,
	CACHE,
	SAWTOOTH,
	LATE_JUMP,
	HABITS
};

static uint64_t bytes_held(enum habit habit, uint64_t step)
{
	switch (habit) {
	case STEADY_RISE:
		return step;
	case RISE_IN_STAIRS:
		return 1 + step / (STEPS / 8);
	case CACHE:
		return min_u64(step, STEPS / 3) + step % 7;
	case SAWTOOTH:
		return step % (STEPS / 7);
	default:
		return step > STEPS * 2 / 3;
	}
}

START_TEST(only_a_lasting_rise_is_growth_however_long_the_watch)
{
	for (uint64_t tick = MILLISECOND; tick < 1000 * SECOND; tick += tick / 3) {
		CLEANUP(growth_free) struct growth growth = { 0 };
		struct trace_totals totals[HABITS] = { 0 };
		const struct live_table table = { .by_trace = { totals, HABITS, HABITS } };

		for (uint64_t step = 0; step <= STEPS; step++) {
			assert_ok(growth_advance(&growth, &table, SECOND + step * tick));
			for (enum habit habit = 0; habit < HABITS; habit++)
				totals[habit].allocated.bytes = bytes_held(habit, step);
		}
		for (enum habit habit = 0; habit <= HABITS; habit++)
			ck_assert_msg(growth_goes_on(&growth, habit) == (habit <= RISE_IN_STAIRS),
				      "habit %d at %lu ns a step", habit, tick);
	}
}
END_TEST

UNIT_SUITE(growth, only_a_lasting_rise_is_growth_however_long_the_watch)
