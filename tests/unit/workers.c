#include "attach/base/workers.h"

#include "tests/unit/unit.h"

#define TASKS 2000

struct log {
	struct turnstile turnstile;
	size_t order[TASKS], count;
};

static void take_turn(void *context, size_t index, unsigned worker)
{
	struct log *log = context;

	turnstile_enter(&log->turnstile, index);
	log->order[log->count++] = index;
	turnstile_leave(&log->turnstile);
}

START_TEST(turns_are_taken_in_order_by_more_workers_than_cores)
{
	struct log log = { 0 };

	workers_run(16, TASKS, take_turn, &log);
	ck_assert_uint_eq(log.count, TASKS);
	for (size_t i = 0; i < TASKS; i++)
		ck_assert_uint_eq(log.order[i], i);
}
END_TEST

UNIT_SUITE(workers, turns_are_taken_in_order_by_more_workers_than_cores)
