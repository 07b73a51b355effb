/* A command that loses one block, keeps another, and then ends as its first argument says. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/targets/truth.h"

#define LOST 1000
#define STATUS 7

static void *volatile kept;
static char **arguments;

TRUTH_OUTLINE void lose(void)
{
	truth_clear(malloc(LOST)); /* SITE lost */
	kept = truth_clear(malloc(2 * LOST));
}

/* Only this thread's stack leads to its block. */
static void hold_block(void)
{
	void *volatile mine = truth_clear(malloc(3 * LOST));

	(void)mine;
	truth_park();
}

static void *exit_process(void *unused)
{
	exit(STATUS);
}

static void *outlive_leader(void *leader)
{
	pthread_join(*(pthread_t *)leader, NULL);
	exit(STATUS);
}

static void *start_again(void *unused)
{
	execl(arguments[0], arguments[0], "exit", NULL);
	abort();
}

static void in_thread(void *(*body)(void *))
{
	static pthread_t leader, thread;

	leader = pthread_self();
	REQUIRE(pthread_create(&thread, NULL, body, &leader) == 0);
}

/* A child leaks and exits too, which must be neither watched nor taken for the end. */
static void have_child(void)
{
	int status;

	if (fork() == 0) {
		lose();
		_exit(STATUS + 1);
	}
	REQUIRE(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == STATUS + 1);
}

static void leave(int number)
{
	_exit(STATUS);
}

static bool asked(const char *how)
{
	return strcmp(arguments[1], how) == 0;
}

int main(int argc, char **argv)
{
	arguments = argv;
	truth_init();
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	if (argc > 2)
		truth_start_thread(hold_block);
	lose();
	truth_scrub();

	if (asked("exit"))
		exit(STATUS);
	if (asked("_exit"))
		_exit(STATUS);
	if (asked("abort"))
		abort();
	if (asked("fault"))
		*(volatile int *)kept = **(volatile int **)kept;
	if (asked("kill"))
		raise(SIGKILL);
	if (asked("fork"))
		have_child();
	if (asked("stop"))
		raise(SIGSTOP);
	if (asked("outlived")) {
		in_thread(outlive_leader);
		syscall(SYS_exit, 0);
	}
	if (asked("thread") || asked("exec")) {
		in_thread(asked("exec") ? start_again : exit_process);
		truth_park();
	}
	if (asked("serve")) {
		signal(SIGTERM, leave);
		truth_serve(NULL, NULL);
	}
	return STATUS;
}
