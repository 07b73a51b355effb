/*
 * Threads that wait in known places, and files and mappings of known kinds, for `plumber info`.
 * A thread states each of its frames as "fact THREAD.FUNCTION LINE".
 */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

#include "tests/targets/scenario.h"

#define SIGNAL_STACK (128 * KIB)
#define DEEP 3000
#define CROWD 1000
#define MAPPINGS 60000
#define CPU_MS 120

/* Not a tail call, so the caller's frame stays. */
#define CALL(thread, call)                                              \
	do {                                                            \
		truth_say("fact %s.%s %d", thread, __func__, __LINE__); \
		call;                                                   \
		__asm__ volatile("" : : : "memory");                    \
	} while (0)

static __thread const char *name;

static void introduce(const char *thread)
{
	name = thread;
	REQUIRE(prctl(PR_SET_NAME, thread, 0, 0, 0) == 0);
	truth_say("fact %s.tid %ld", thread, syscall(SYS_gettid));
	truth_say("fact %s.stack %ld", thread, (long)__builtin_frame_address(0));
}

/* The test waits until the thread is in pause(), so that a debugger finds it in the same place. */
static NOINLINE void rest(void)
{
	__atomic_store_n(&truth_parked, 1, __ATOMIC_RELEASE);
	while (name)
		pause();
}

TRUTH_INLINE void inlined(void)
{
	CALL(name, rest());
}

static NOINLINE void outer(void)
{
	CALL(name, inlined());
}

static void plain(void)
{
	introduce("plain");
	truth_fact("small", (long)keep(truth_clear(malloc(SMALL))));
	CALL(name, outer());
}

static void handler(int signal)
{
	CALL(name, outer());
}

static NOINLINE void trip(void)
{
	CALL(name, __asm__ volatile("ud2"));
}

static void signalled(void)
{
	introduce("signalled");
	CALL(name, trip());
}

static void use_signal_stack(void *memory)
{
	const stack_t stack = { .ss_sp = memory, .ss_size = SIGNAL_STACK };

	REQUIRE(sigaltstack(&stack, NULL) == 0);
}

/* Mapped before the thread's own stack, and so above it. */
static void *high_stack;

static void on_high_stack(void)
{
	introduce("high");
	use_signal_stack(high_stack);
	CALL(name, trip());
}

static void on_low_stack(void)
{
	static char low_stack[SIGNAL_STACK];

	introduce("low");
	use_signal_stack(low_stack);
	CALL(name, trip());
}

/* The vDSO faults on this address itself, if the C library is one that uses it. */
static void in_vdso(void)
{
	introduce("vdso");
	CALL(name, clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)truth_reveal(~8UL)));
}

static long cpu_ms(void)
{
	struct rusage usage;

	REQUIRE(getrusage(RUSAGE_THREAD, &usage) == 0);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
}

static void worker(void)
{
	introduce("worker");
	while (cpu_ms() < CPU_MS)
		for (volatile int i = 0; i < 100000; i++)
			;
	truth_fact("worker.cpu_ms", cpu_ms());
	CALL(name, rest());
}

static void set_threads(void)
{
	const struct sigaction action = { .sa_handler = handler, .sa_flags = SA_ONSTACK };
	void (*const bodies[])(void) = { plain, signalled, on_high_stack, on_low_stack };

	high_stack = map_anonymous(SIGNAL_STACK, MAP_PRIVATE);
	REQUIRE(sigaction(SIGILL, &action, NULL) == 0 && sigaction(SIGSEGV, &action, NULL) == 0);
	for (size_t i = 0; i < COUNT_OF(bodies); i++)
		truth_start_thread(bodies[i]);
	if (has_option("vdso"))
		truth_start_thread(in_vdso);
	signal(SIGSEGV, SIG_DFL);
}

static NOINLINE void call_nowhere(void)
{
	void (*volatile nowhere)(void) = NULL;

	CALL("main", nowhere()); /* NOLINT(clang-analyzer-core.CallAndMessage) */
}

static NOINLINE void crash(const char *how)
{
	if (strcmp(how, "abort") == 0)
		abort();
	if (strcmp(how, "call") == 0)
		call_nowhere();
	*(volatile int *)truth_reveal(~0x1234UL) = 1;
}

static void set_process(void)
{
	const struct rlimit limit = { 200, 300 };
	const int file = open("data", O_RDWR | O_CREAT, 0600);
	int ends[2];

	REQUIRE(file >= 0 && ftruncate(file, PAGE) == 0 && pipe(ends) == 0);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	truth_fact("descriptor", file);
	truth_fact("file", (long)mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0));
	truth_fact("shared", (long)map_anonymous(PAGE, MAP_SHARED));
	truth_fact("anonymous", (long)memset(map_anonymous(PAGE, MAP_PRIVATE), 1, PAGE));
	truth_fact("large", (long)keep(truth_clear(malloc(MMAPPED))));
	truth_fact("code", (long)set_process);
	truth_fact("bss", (long)&high_stack);
	truth_start_thread(plain);
	truth_start_thread(worker);
}

static NOINLINE void descend(int depth) /* NOLINT(misc-no-recursion) */
{
	if (depth)
		descend(depth - 1);
	else
		rest();
	__asm__ volatile("" : : : "memory");
}

static void deep(void)
{
	introduce("deep");
	truth_fact("depth", DEEP + 1);
	CALL(name, descend(DEEP));
}

static void *idle(void *unused)
{
	while (!unused)
		pause();
	return NULL;
}

static void set_crowd(void)
{
	char *pages = map_anonymous(MAPPINGS * PAGE, MAP_PRIVATE);
	pthread_attr_t small;
	pthread_t thread;
	struct rlimit limit;

	REQUIRE(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 * KIB) == 0);
	for (int i = 0; i < CROWD; i++)
		REQUIRE(pthread_create(&thread, &small, idle, NULL) == 0);
	truth_fact("small", (long)keep(truth_clear(malloc(SMALL))));
	for (size_t i = 0; i < MAPPINGS; i += 2)
		REQUIRE(mprotect(pages + i * PAGE, PAGE, PROT_READ) == 0);

	REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	limit.rlim_cur = limit.rlim_max < 100000 ? limit.rlim_max : 100000;
	REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	for (const int null = open("/dev/null", O_RDONLY); dup(null) >= 0;)
		;
	truth_fact("descriptors", (long)limit.rlim_cur);
	truth_start_thread(deep);
}

/* The last argument runs on into the environment. */
static void set_retitled(void)
{
	char *last = scenario_options[-1];

	last[strlen(last)] = ' ';
}

/* All of them do, as one string. */
static void set_joined(void)
{
	scenario_options[-1][-1] = ' ';
	set_retitled();
}

static void set_titled(void)
{
	char *first = scenario_options[-2], *last = scenario_options[-1];

	strncpy(first, "title", (size_t)(last - first) + strlen(last));
}

static void set_deep(void)
{
	truth_start_thread(deep);
}

static void set_damaged(void)
{
	char *block = truth_clear(malloc(LARGE));

	keep(truth_clear(malloc(LARGE)));
	truth_fact("small", (long)block);
	memset(truth_reveal(truth_hide(block)), 'A', LARGE + 32);
}

static void set_hostile(void)
{
	REQUIRE(open("file\033[2J\xff", O_RDWR | O_CREAT, 0600) >= 0);
	REQUIRE(prctl(PR_SET_NAME, "a) \033[2J\xff", 0, 0, 0) == 0);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "threads", set_threads },   { "titled", set_titled },
		{ "process", set_process },   { "crowd", set_crowd },
		{ "retitled", set_retitled }, { "hostile", set_hostile },
		{ "deep", set_deep },	      { "damaged", set_damaged },
		{ "joined", set_joined },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), crash);
}
