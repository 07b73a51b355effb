/*
 * The native half of each program here. It makes two blocks alike, and gives the runtime the only
 * pointer to one of them. The little that it needs of JNI and of Node-API is declared here, since
 * their headers come in packages of their own.
 */
#include "tests/targets/truth.h"

/* Mapped afresh, where the runtime's stale pointers do not lead. */
#define BLOCK_SIZE (40 << 20)

void hold_at(void **place);
void serve(void);

static NOINLINE void *make_blocks(void)
{
	truth_block("lost", malloc(BLOCK_SIZE), TRUTH_LEAKED);
	return truth_block("held", malloc(BLOCK_SIZE), TRUTH_REACHED);
}

void hold_at(void **place)
{
	*place = make_blocks();
}

void serve(void)
{
	truth_serve(NULL, NULL);
}

#if defined(JVM)
int64_t Java_Holder_hold(void);
void Java_Holder_serve(void);

int64_t Java_Holder_hold(void)
{
	return (int64_t)make_blocks();
}

void Java_Holder_serve(void)
{
	serve();
}
#elif defined(NODE)
int napi_create_bigint_uint64(void *env, uint64_t value, void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);
void *napi_register_module_v1(void *env, void *exports);

void *napi_register_module_v1(void *env, void *exports)
{
	void *number;

	REQUIRE(napi_create_bigint_uint64(env, (uint64_t)make_blocks(), &number) == 0);
	REQUIRE(napi_set_named_property(env, exports, "holder", number) == 0);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	return exports;
}
#endif
