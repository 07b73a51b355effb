/*
 * Calls tests/targets/calls_library.c as it is told:
 *
 *	rounds N	N of calls_round(), on each of two threads in turn
 *	work MS		calls_work() for that much CPU time, on this thread
 *	thread MS	likewise on a new one
 *	flood MS	calls_exported() as fast as it can
 *	wait		starts a thread that counts the timeouts and failures of epoll_wait()
 *	child		starts a child, which lasts as long as this does
 *	count		states those counts, and the sum of the library's table
 *	exit
 */
#include <sys/epoll.h>
#include <time.h>

#include "tests/targets/truth.h"

#define STEPS 20011
#define WAIT_MS 50

void calls_round(void (*back)(void));
void calls_exported(void);
void calls_work(long steps);
int calls_table_sum(void);
void calls_chosen(void);

static long amount, timeouts, interruptions;

static long cpu_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static __attribute__((noinline)) void called_back(void)
{
	calls_exported();
	__asm__ volatile("");
}

static __attribute__((noinline)) void *rounds(void *unused)
{
	for (long i = 0; i < amount; i++) {
		calls_round(called_back);
		calls_chosen();
	}
	return NULL;
}

static __attribute__((noinline)) void *work(void *unused)
{
	for (const long end = cpu_milliseconds() + amount; cpu_milliseconds() < end;)
		for (int i = 0; i < 100; i++) /* the clock invites the scheduler to preempt */
			calls_work(STEPS);
	return NULL;
}

static void flood(void)
{
	for (const long end = cpu_milliseconds() + amount; cpu_milliseconds() < end;)
		for (int i = 0; i < 1000; i++)
			calls_exported();
}

static void *wait_for_nothing(void *unused)
{
	const int poll = epoll_create(1);
	struct epoll_event event;

	for (;;)
		__sync_fetch_and_add(
			epoll_wait(poll, &event, 1, WAIT_MS) ? &interruptions : &timeouts, 1);
	return NULL;
}

static pthread_t start(void *(*body)(void *))
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, body, NULL) != 0)
		abort();
	return thread;
}

static void start_child(void)
{
	int ends[2];
	char byte;

	if (pipe(ends) < 0)
		abort();

	const pid_t child = fork();
	if (child == 0) {
		close(ends[1]);
		_exit((int)read(ends[0], &byte, 1));
	}
	truth_fact("child", child);
}

static bool is(const char *command, const char *verb)
{
	return strncmp(command, verb, strlen(verb)) == 0;
}

static void obey(const char *command)
{
	amount = strtol(command + strcspn(command, " "), NULL, 10);
	if (is(command, "rounds")) {
		rounds(NULL);
		pthread_join(start(rounds), NULL);
	} else if (is(command, "work")) {
		work(NULL);
	} else if (is(command, "thread")) {
		pthread_join(start(work), NULL);
	} else if (is(command, "flood")) {
		flood();
	} else if (is(command, "wait")) {
		start(wait_for_nothing);
	} else if (is(command, "child")) {
		start_child();
	} else if (is(command, "count")) {
		truth_fact("timeouts", __sync_fetch_and_add(&timeouts, 0));
		truth_fact("interruptions", __sync_fetch_and_add(&interruptions, 0));
		truth_fact("table", calls_table_sum());
	} else {
		exit(0);
	}
}

int main(void)
{
	truth_serve(NULL, obey);
}
