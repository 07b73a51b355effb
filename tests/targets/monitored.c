/*
 * A service to sample. Its commands:
 *
 *	lose N		leaks N blocks
 *	drop		leaks one block of another size
 *	keep N		adds N blocks to session_cache
 *	grow N		goes on adding N a second to session_cache, by the clock
 *	ballast		adds enough heap for a hold to last some milliseconds
 *	fork		starts a worker, which starts one of its own: "worker" and "grandchild"
 *	churn		starts a worker that keeps forking others, which exit or exec at once
 *	spawn		starts another program: "helper"
 *	retitle		overwrites its comm and its command line
 *	leave		ends the first thread, and lives on in another
 *
 * The facts "lost" and "kept" are totals in bytes, and "block" is the size of one.
 */
#include <time.h>

#include "tests/targets/scenario.h"

#define BLOCK ((size_t)1000)

void *session_cache;

static char *title;
static long lost, kept, blocks_per_second;

static void add_session(void)
{
	void **session = truth_clear(malloc(BLOCK));

	session[0] = session_cache;
	session_cache = session;
	kept += (long)malloc_usable_size(session);
}

static long milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *grow(void *rate)
{
	const long start = milliseconds();

	for (long added = 0;; usleep(10000))
		for (; added < (milliseconds() - start) * *(const long *)rate / 1000; added++)
			add_session();
	return NULL;
}

static void start_workers(void)
{
	int ready[2];
	char byte;

	REQUIRE(pipe(ready) == 0);
	if (fork() == 0) {
		truth_init();
		truth_fact("worker", getpid());
		if (fork() == 0) {
			truth_init();
			truth_fact("grandchild", getpid());
		}
		REQUIRE(write(ready[1], "", 1) == 1);
		truth_park();
	}
	REQUIRE(read(ready[0], &byte, 1) == 1 && read(ready[0], &byte, 1) == 1);
}

static void churn(void)
{
	if (fork() != 0)
		return;
	truth_init();
	signal(SIGCHLD, SIG_IGN);
	for (unsigned i = 0;; i++, usleep(3000)) {
		if (fork() == 0) {
			truth_init();
			usleep(i % 40 * 1000);
			_exit(i % 3 ? 0 : execl("/bin/true", "true", NULL));
		}
	}
}

static void spawn(void)
{
	const pid_t helper = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (helper == 0)
		_exit(execl("/bin/sleep", "sleep", "1000", NULL));
	truth_fact("helper", helper);
}

static void obey(const char *command);

static void *carry_on(void *leader)
{
	REQUIRE(pthread_join((pthread_t)leader, NULL) == 0);
	truth_serve(NULL, obey);
}

static void obey(const char *command)
{
	const long count = strtol(command + strcspn(command, " "), NULL, 10);
	pthread_t thread;

	for (long i = 0; strncmp(command, "lose", 4) == 0 && i < count; i++)
		lost += (long)malloc_usable_size(truth_clear(malloc(BLOCK)));
	if (strcmp(command, "drop") == 0)
		lost += (long)malloc_usable_size(truth_clear(malloc(BLOCK / 2)));
	for (long i = 0; strncmp(command, "keep", 4) == 0 && i < count; i++)
		add_session();
	truth_fact("lost", lost);
	truth_fact("kept", kept);

	if (strncmp(command, "grow", 4) == 0) {
		blocks_per_second = count;
		REQUIRE(pthread_create(&thread, NULL, grow, &blocks_per_second) == 0);
	} else if (strcmp(command, "ballast") == 0) {
		add_ballast();
	} else if (strcmp(command, "fork") == 0) {
		start_workers();
	} else if (strcmp(command, "churn") == 0) {
		churn();
	} else if (strcmp(command, "spawn") == 0) {
		spawn();
	} else if (strcmp(command, "retitle") == 0) {
		prctl(PR_SET_NAME, "a) Z (title", 0, 0, 0);
		memset(title, 'x', strlen(title));
	} else if (strcmp(command, "leave") == 0) {
		REQUIRE(pthread_create(&thread, NULL, carry_on, (void *)pthread_self()) == 0);
		pthread_exit(NULL);
	}
}

static void set_up(void)
{
	add_session();
	truth_fact("block", kept);
}

int main(int argc, char **argv)
{
	REQUIRE(argc > 0);
	title = argv[0];
	truth_serve(set_up, obey);
}
