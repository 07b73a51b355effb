/*
 * One thread waits for good in each blocking call, and counts the times that the call returns.
 * Commands: "count" states the counts, and "signal" sends every thread a handled signal.
 * The scenario "crowd" has many threads in epoll_wait instead. With the option "one-parent" or
 * "two-parents", so many of them keep starting children, whose SIGCHLD is ignored.
 */
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/targets/scenario.h"

/* Newer than the oldest headers. */
enum {
	NR_IO_URING_SETUP = 425,
	NR_IO_URING_ENTER = 426,
	NR_EPOLL_PWAIT2 = 441
};
enum {
	IO_URING_GET_EVENTS = 1,
	HOUR = 3600,
	CROWD = 100
};

static const struct timespec hour = { .tv_sec = HOUR };
static int epoll, semaphores, ring, quiet_socket, full_socket, listener, futex_word;
static unsigned long aio;
static sigset_t never_sent;
static struct sembuf take = { .sem_op = -1 };
static struct epoll_event event;
static char buffer[PAGE];

#define CALLS(X)                                                                                 \
	X(epoll_wait, epoll_wait(epoll, &event, 1, -1))                                          \
	X(epoll_wait_timed, epoll_wait(epoll, &event, 1, HOUR * 1000))                           \
	X(epoll_pwait, epoll_pwait(epoll, &event, 1, -1, &never_sent))                           \
	X(epoll_pwait2, syscall(NR_EPOLL_PWAIT2, epoll, &event, 1, &hour, NULL, 0))              \
	X(sigtimedwait, sigtimedwait(&never_sent, NULL, &hour))                                  \
	X(sigwaitinfo, sigwaitinfo(&never_sent, NULL))                                           \
	X(semop, syscall(SYS_semop, semaphores, &take, 1))                                       \
	X(semtimedop, semtimedop(semaphores, &take, 1, &hour))                                   \
	X(io_getevents, syscall(SYS_io_getevents, aio, 1L, 1L, buffer, NULL))                    \
	X(io_uring_enter, syscall(NR_IO_URING_ENTER, ring, 0, 1, IO_URING_GET_EVENTS, NULL, 0L)) \
	X(recv, recv(quiet_socket, buffer, 1, 0))                                                \
	X(read, read(quiet_socket, buffer, 1))                                                   \
	X(send, send(full_socket, buffer, 1, 0))                                                 \
	X(accept, accept(listener, NULL, NULL))                                                  \
	X(nanosleep, nanosleep(&hour, NULL))                                                     \
	X(poll, poll(NULL, 0, HOUR * 1000))                                                      \
	X(select, select(0, NULL, NULL, NULL, NULL))                                             \
	X(futex, syscall(SYS_futex, &futex_word, FUTEX_WAIT, 0, &hour))

#define DEFINE_CALL(name, call)           \
	static long block_in_##name(void) \
	{                                 \
		return call;              \
	}
#define LIST_CALL(call_name, call) { .name = #call_name, .block = block_in_##call_name },

CALLS(DEFINE_CALL)

static struct waiter {
	const char *name;
	long (*block)(void);
	pthread_t thread;
	long interruptions;
	bool unavailable;
} waiters[] = { CALLS(LIST_CALL) };

/* A call that this kernel or sandbox lacks fails at once, with some other error. */
static void *wait_in_call(void *argument)
{
	struct waiter *waiter = argument;

	while (waiter->block() < 0 && errno == EINTR)
		__atomic_add_fetch(&waiter->interruptions, 1, __ATOMIC_RELAXED);
	__atomic_store_n(&waiter->unavailable, true, __ATOMIC_RELAXED);
	for (;;)
		pause();
	return NULL;
}

/* Only a socket with a timeout fails with EINTR after a stop. */
static int with_timeouts(int socket)
{
	const struct timeval timeout = { .tv_sec = HOUR };

	REQUIRE(setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0);
	REQUIRE(setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0);
	return socket;
}

static void open_sockets(void)
{
	const struct sockaddr any_name = { .sa_family = AF_UNIX };
	int pair[2];

	REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
	quiet_socket = with_timeouts(pair[0]);
	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	full_socket = with_timeouts(pair[0]);
	while (send(full_socket, buffer, sizeof(buffer), MSG_DONTWAIT) > 0)
		continue;
	listener = with_timeouts(socket(AF_UNIX, SOCK_STREAM, 0));
	REQUIRE(bind(listener, &any_name, sizeof(sa_family_t)) == 0 && listen(listener, 1) == 0);
}

static void handle(int signal)
{
}

static void set_up(void)
{
	const struct sigaction action = { .sa_handler = handle };
	uint64_t ring_parameters[15] = { 0 };

	sigaddset(&never_sent, SIGUSR2);
	REQUIRE(sigaction(SIGUSR1, &action, NULL) == 0);
	open_sockets();
	epoll = epoll_create1(0);
	ring = (int)syscall(NR_IO_URING_SETUP, 1, ring_parameters);
	syscall(SYS_io_setup, 1, &aio);
	/* These outlive us, so the test removes them. */
	semaphores = semget(IPC_PRIVATE, 1, 0600);
	truth_fact("semaphores", semaphores);
	for (size_t i = 0; i < COUNT_OF(waiters); i++)
		REQUIRE(pthread_create(&waiters[i].thread, NULL, wait_in_call, &waiters[i]) == 0);
}

static void *wait_in_crowd(void *unused)
{
	return wait_in_call(&waiters[0]);
}

static long parents_interruptions;

static void *fork_children(void *unused)
{
	/* One child stays, so that this thread never passes for one that gets no SIGCHLD. */
	if (fork() == 0) {
		truth_init();
		pause();
	}
	__atomic_store_n(&truth_parked, 1, __ATOMIC_RELEASE);
	for (unsigned round = 0;; round++) {
		if (fork() == 0) {
			usleep(round % 30 * 1000);
			_exit(EXIT_SUCCESS);
		}
		while (waitpid(-1, NULL, WNOHANG) > 0)
			continue;
		/* As an event loop would, it also waits in a call that must be restarted. */
		if (epoll_wait(epoll, &event, 1, 1) < 0)
			__atomic_add_fetch(&parents_interruptions, 1, __ATOMIC_RELAXED);
	}
	return NULL;
}

static void crowd(void)
{
	pthread_t thread;

	epoll = epoll_create1(0);
	for (int i = 0; i < CROWD; i++) {
		const bool forks = (i == CROWD / 2 && has_option("one-parent")) ||
				   (i % (CROWD / 2) == 0 && has_option("two-parents"));

		REQUIRE(pthread_create(&thread, NULL, forks ? fork_children : wait_in_crowd,
				       NULL) == 0);
		if (forks)
			truth_await_parked();
	}
}

static void obey(const char *command)
{
	for (const struct waiter *waiter = waiters; waiter < waiters + COUNT_OF(waiters);
	     waiter++) {
		if (strcmp(command, "signal") == 0)
			REQUIRE(pthread_kill(waiter->thread, SIGUSR1) == 0);
		else
			truth_fact(waiter->name, waiter->unavailable ? -1 : waiter->interruptions);
	}
	if (has_option("one-parent") || has_option("two-parents"))
		truth_fact("parents", parents_interruptions);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = { { "calls", set_up }, { "crowd", crowd } };

	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
