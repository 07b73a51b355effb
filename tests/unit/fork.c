/* The hazards of a fork that no test target can be given. */
#include "attach/live/fork/hazards.h"
#include "tests/unit/unit.h"

START_TEST(a_shadow_stack_forbids_it)
{
	assert_ok(hazards_of_task(-1, "Seccomp:\t0\nx86_Thread_features:\t\n"));
	assert_error(hazards_of_task(-1, "Seccomp:\t0\nx86_Thread_features:\tshstk wrss\n"),
		     "fork_unsafe", "shadow stack");
}
END_TEST

START_TEST(room_for_a_whole_copy_needs_no_watching)
{
	uint64_t allowance = 1;

	assert_ok(hazards_of_memory(8 * GIB, 16 * MIB, 17 * GIB, &allowance));
	ck_assert_uint_eq(allowance, 0);
}
END_TEST

START_TEST(less_room_is_shared_with_the_rest_of_the_host)
{
	uint64_t allowance = 0;

	assert_ok(hazards_of_memory(8 * GIB, 16 * MIB, 4 * GIB, &allowance));
	ck_assert_uint_eq(allowance, 2 * GIB - 16 * MIB);
	assert_error(hazards_of_memory(8 * GIB, 16 * MIB, 2 * GIB, &allowance), "fork_unsafe",
		     "room for only 2.0 GiB");
}
END_TEST

UNIT_SUITE(fork, a_shadow_stack_forbids_it, room_for_a_whole_copy_needs_no_watching,
	   less_room_is_shared_with_the_rest_of_the_host)
