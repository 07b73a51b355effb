/*
 * Preloaded into plumber. Its helper is killed just before its call of ptrace number $FATAL_CALL.
 * $FATAL_SIGNAL and $FATAL_PID choose another signal, and another process to get it.
 * A line on standard error shows that the call was reached.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

long ptrace(long request, pid_t tid, void *address, void *data);

static long setting(const char *name, long otherwise)
{
	const char *text = getenv(name);

	return text ? strtol(text, NULL, 10) : otherwise;
}

long ptrace(long request, pid_t tid, void *address, void *data)
{
	static long calls;

	if (++calls == setting("FATAL_CALL", 0) && write(STDERR_FILENO, "signal\n", 7))
		kill((pid_t)setting("FATAL_PID", syscall(SYS_getpid)),
		     (int)setting("FATAL_SIGNAL", SIGKILL));
	return syscall(SYS_ptrace, request, tid, address, data);
}
