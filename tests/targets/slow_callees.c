/*
 * Stand-ins for what allocators call in mid-operation, as a preloaded tool or a program's own hooks
 * may supply them. They are slow and have large frames, so that a thread is often stopped in one,
 * with no trace of the allocator near the tip of its stack.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static __attribute__((noinline)) void dawdle(void)
{
	volatile char frame[2048];

	for (size_t i = 0; i < 16 * sizeof(frame); i++)
		frame[i % sizeof(frame)] = 0;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
	static int (*unlock)(pthread_mutex_t *);

	if (!unlock)
		unlock = (int (*)(pthread_mutex_t *))dlsym(RTLD_NEXT, "pthread_mutex_unlock");

	const int result = unlock(mutex);
	dawdle();
	return result;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	dawdle();
	return (int)syscall(SYS_clock_gettime, clock, time);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int madvise(void *start, size_t size, int advice)
{
	dawdle();
	return (int)syscall(SYS_madvise, start, size, advice);
}
