/*
 * Linked into any target. SIGUSR2 has LeakSanitizer or Valgrind, whichever is there, write its
 * verdict on every block to its log, and is answered with "ready". $LEAK_CHECK is the command that
 * Valgrind gets.
 */
#include "tests/targets/truth.h"

#if __has_include(<valgrind/valgrind.h>)
#include <valgrind/valgrind.h>
#else
#define VALGRIND_MONITOR_COMMAND(command) ((void)0)
#endif

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

/* The target is waiting for a command, so this interrupts nothing that matters. */
static void report(int number)
{
	if (__lsan_do_recoverable_leak_check)
		__lsan_do_recoverable_leak_check();
	VALGRIND_MONITOR_COMMAND(getenv("LEAK_CHECK"));
	VALGRIND_MONITOR_COMMAND("block_list 1..1000000");
	truth_say("ready");
}

/* Valgrind grows the stack only as far as the stack pointer goes, and truth_scrub() goes beyond. */
__attribute__((constructor)) static void grow_stack(void)
{
	char room[4 * TRUTH_SCRUB_BYTES];

	memset(room, 0, sizeof(room));
}

__attribute__((constructor)) static void install(void)
{
	static struct sigaction action;

	action.sa_handler = report;
	action.sa_flags = SA_RESTART;
	REQUIRE(sigaction(SIGUSR2, &action, NULL) == 0);
}
