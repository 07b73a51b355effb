/* Preloaded into plumber. Its helper is killed just before its call of ptrace number $FATAL_CALL.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

long ptrace(long request, pid_t tid, void *address, void *data);

long ptrace(long request, pid_t tid, void *address, void *data)
{
	static long calls;

	if (++calls == strtol(getenv("FATAL_CALL") ?: "0", NULL, 10))
		kill((pid_t)syscall(SYS_getpid), SIGKILL);
	return syscall(SYS_ptrace, request, tid, address, data);
}
