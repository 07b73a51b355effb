/* States an address of every kind as a fact, and the line of those in code. */
#include <sys/mman.h>

#include "tests/targets/truth.h"

#define KIB ((size_t)1024)
#define SMALL 72

struct Valve {
	virtual ~Valve() = default;
};

static long counters[4];
static char never_written[64 * KIB];
static const char motto[] = "no drips";
static __thread long scratch[4];
static Valve *valve;
static char *kept;

#define STATE(name, address) truth_fact(name, (long)(address))

static NOINLINE void state_return_address(const char *name)
{
	STATE(name, __builtin_return_address(0));
}

/* clang-format off */
extern "C" NOINLINE void entry_point() { truth_fact("function_line", __LINE__); }
/* clang-format on */

/* As glibc has cfree for free. */
extern "C" NOINLINE void drain()
{
	counters[3]++;
}
extern "C" void cdrain() __attribute__((alias("drain")));

extern "C" NOINLINE void calling()
{
	void (*volatile indirect)(const char *) = state_return_address;

	state_return_address("return"), truth_fact("return_line", __LINE__);
	indirect("indirect_return"), truth_fact("indirect_return_line", __LINE__);
}

extern "C" NOINLINE void worker()
{
	volatile long local[4] = { 1 };

	STATE("frame", &local[1]);
	STATE("dead_stack", (uintptr_t)local - 16 * KIB);
	STATE("untouched_stack", (uintptr_t)local - 64 * KIB);
	STATE("tls", &scratch[2]);
	truth_fact("tid", syscall(SYS_gettid));
	truth_park();
}

static void set_up()
{
	void *freed = truth_alloc("freed", SMALL, TRUTH_FREE);
	void *pages = mmap(NULL, 4 * KIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	kept = (char *)truth_alloc("kept", SMALL, TRUTH_REACHED);
	valve = new Valve;
	counters[0] = scratch[0] = 1;
	entry_point();
	calling();
	truth_start_thread(worker);
	STATE("block", kept);
	STATE("interior", kept + 24);
	STATE("header", kept - 8);
	STATE("free", freed);
	STATE("global", &counters[1]);
	STATE("untouched_global", &never_written[32 * KIB]);
	STATE("constant", motto);
	STATE("vtable", *(void **)valve);
	STATE("function", entry_point);
	STATE("aliased", cdrain);
	STATE("code", (char *)entry_point + 1);
	STATE("mapping", pages);
	STATE("unmapped", 4 * KIB);
	free(freed);
}

int main()
{
	truth_serve(set_up, NULL);
}
