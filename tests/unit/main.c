#include "tests/unit/unit.h"

#define SECONDS_PER_TEST 60

static SRunner *runner;

void unit_register(const char *name, const TTest *const *tests, size_t count)
{
	Suite *suite = suite_create(name);
	TCase *cases = tcase_create(name);

	tcase_set_timeout(cases, SECONDS_PER_TEST);
	for (size_t i = 0; i < count; i++)
		tcase_add_test(cases, tests[i]);
	suite_add_tcase(suite, cases);
	runner = runner ?: srunner_create(NULL);
	srunner_add_suite(runner, suite);
}

void assert_error(struct plumber_error *error, const char *code, const char *words)
{
	ck_assert_ptr_nonnull(error);
	ck_assert_str_eq(plumber_error_code(error), code);
	ck_assert_msg(strstr(plumber_error_message(error), words), "no '%s' in '%s'", words,
		      plumber_error_message(error));
	plumber_error_free(error);
}

int main(void)
{
	srunner_run_all(runner, CK_ENV);

	const int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
