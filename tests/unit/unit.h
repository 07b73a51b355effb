/* Each file ends with UNIT_SUITE(name, tests...), which is all that it takes to be run. */
#pragma once

#include <check.h>

#include "attach/base/error.h"

void unit_register(const char *name, const TTest *const *tests, size_t count);

#define UNIT_SUITE(name, ...)                                         \
	__attribute__((constructor)) static void register_suite(void) \
	{                                                             \
		const TTest *const tests[] = { __VA_ARGS__ };         \
		unit_register(#name, tests, ARRAY_SIZE(tests));       \
	}

#define assert_ok(call)                                                         \
	do {                                                                    \
		const struct plumber_error *const failure = (call);             \
		ck_assert_msg(!failure, "%s", failure ? failure->message : ""); \
	} while (0)

/* Checks the code, and that the message holds `words`. Frees the error. */
void assert_error(struct plumber_error *error, const char *code, const char *words);

/* A number below `limit`, from a seeded sequence. */
static inline uint64_t random_below(uint64_t *seed, uint64_t limit)
{
	*seed += UINT64_C(0x9e3779b97f4a7c15);
	return mix_u64(*seed) % limit;
}
