/* This runs in a bare clone of a threaded program: no malloc, no stdio, no locks. */
#include "attach/live/tracer.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "attach/base/bits.h"
#include "attach/base/clock.h"
#include "attach/base/file.h"
#include "attach/live/bare.h"
#include "attach/live/restart.h"

/* Time to let go in good order before the timer does it by force. */
#define RELEASE_GRACE (50 * MILLISECOND)
/* On a busy host, a thread of low priority can take this long to get a core and stop. */
#define COLLECT_LIMIT SECOND
#define COLLECT_INTERVAL (100 * MICROSECOND)
#define STUCK_AFTER (100 * MILLISECOND)
#define ALLOWANCE_INTERVAL (10 * MILLISECOND)
#define RUN_ON_TIME (20 * MICROSECOND)

struct tracer {
	struct board *board;
	int dir, tasks, socket, timer;
	uint64_t deadline;
	bool leader_dead; /* it stays listed, and counted, until the last thread exits */
};

void thread_take_registers(struct thread *thread)
{
	struct iovec vectors = { thread->vector_state, sizeof(thread->vector_state) };

	thread->has_registers = ptrace(PTRACE_GETREGS, thread->tid, NULL, &thread->registers) == 0;
	if (ptrace(PTRACE_GETREGSET, thread->tid, NT_X86_XSTATE, &vectors) < 0 &&
	    ptrace(PTRACE_GETREGSET, thread->tid, NT_PRFPREG, &vectors) < 0)
		vectors.iov_len = 0;
	thread->vector_size = (uint32_t)vectors.iov_len;
}

static void note_stop(struct slot *slot, int status)
{
	const bool for_signal = status >> 8 != PTRACE_EVENT_STOP;

	/* It has been killed since, or is between two stops. Either way it will report again. */
	thread_take_registers(&slot->thread);
	if (!slot->thread.has_registers)
		return;
	slot->state = SLOT_STOPPED;
	slot->fresh = true;
	slot->signal = for_signal ? status : 0;
	slot->job_stopped = !for_signal && (status & 0xff) != SIGTRAP;
	/* At once, so that it holds however we end. A real SIGSTOP keeps its EINTR. */
	if (!slot->job_stopped)
		restart_interrupted_call(&slot->thread);
}

static void note_exit(struct tracer *tracer, struct slot *slot)
{
	const uint64_t tid = (uint64_t)slot->thread.tid;

	slot->state = SLOT_GONE;
	if (slot->thread.tid == tracer->board->pid)
		tracer->leader_dead = true;
	else
		bitmap_clear(tracer->board->seized, tid, tid + 1);
}

static void poll_thread(struct tracer *tracer, struct slot *slot)
{
	const id_t tid = (id_t)slot->thread.tid;
	siginfo_t event = { 0 };

	/* WNOWAIT leaves a signal with the kernel, which delivers it even if we are killed. */
	if (waitid(P_PID, tid, &event, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) < 0) {
		note_exit(tracer, slot);
	} else if (event.si_pid && event.si_code == CLD_TRAPPED) {
		note_stop(slot, event.si_status);
	} else if (event.si_pid) {
		waitid(P_PID, tid, &event, WEXITED | WNOHANG | __WALL);
		note_exit(tracer, slot);
	}
}

/* Returns whether any thread has yet to answer its interrupt. */
static bool poll_threads(struct tracer *tracer)
{
	struct board *board = tracer->board;
	bool stopping = false;

	for (struct slot *slot = board->slots; slot < board->slots + board->count; slot++) {
		if (slot->state != SLOT_STOPPED && slot->state != SLOT_GONE)
			poll_thread(tracer, slot);
		stopping |= slot->state == SLOT_STOPPING;
	}
	return stopping;
}

/* Backwards, so that the threads that attract signals go first. */
static void detach_stopped(struct board *board)
{
	for (struct slot *slot = board->slots + board->count; slot-- > board->slots;) {
		if (slot->state == SLOT_STOPPED) {
			ptrace(PTRACE_DETACH, slot->thread.tid, NULL, (long)slot->signal);
			slot->state = SLOT_GONE;
		}
	}
}

static bool set_timer(const struct tracer *tracer, uint64_t deadline)
{
	const struct itimerspec when = { .it_value = to_timespec(deadline + RELEASE_GRACE) };

	return syscall(SYS_timer_settime, tracer->timer, TIMER_ABSTIME, &when, NULL) == 0;
}

static _Noreturn void finish(struct tracer *tracer, enum tracer_outcome outcome)
{
	struct board *board = tracer->board;
	const uint64_t limit = clock_now() + COLLECT_LIMIT;

	board->outcome = outcome;
	/* An interrupt cannot be taken back, and its EINTR can be undone only at the stop. */
	while (poll_threads(tracer) && clock_now() < limit) {
		detach_stopped(board);
		set_timer(tracer, clock_now()); /* no thread is held now */
		clock_sleep(COLLECT_INTERVAL);
	}
	/*
	 * Exiting releases the rest, last seized first, under a lock that keeps SIGCHLD out. One
	 * by one, a thread that is still traced could attract a signal for one that runs already.
	 */
	board->released_at = board->released_at ?: clock_now();
	_exit(0);
}

static uint64_t time_left(struct tracer *tracer)
{
	const uint64_t now = clock_now();

	if (now >= tracer->deadline)
		finish(tracer, TRACER_EXPIRED);
	return tracer->deadline - now;
}

/* The letter that ps shows, with 'Z' for every kind of dead. */
static int thread_state(const struct tracer *tracer, pid_t tid)
{
	char text[256];
	const char *state = bare_read_of_task(tracer->tasks, tid, "status", text, sizeof(text))
				    ? text_field(text, "State:")
				    : NULL;

	return state && *state != 'X' ? *state : 'Z';
}

/*
 * A signal for the process is addressed to the leader, and SIGCHLD to the thread that forked.
 * While that thread is traced, a signal that the program ignores is queued all the same, and
 * can wake any other thread. Unless that one is bound to stop, nothing can undo its EINTR.
 */
static bool attracts_signals(const struct tracer *tracer, pid_t tid)
{
	char text[2];

	return tid == tracer->board->pid ||
	       bare_read_of_task(tracer->tasks, tid, "children", text, sizeof(text));
}

static void seize(struct tracer *tracer, pid_t tid)
{
	struct board *board = tracer->board;

	time_left(tracer);
	if (board->count == board->capacity)
		finish(tracer, TRACER_CROWDED);
	if (ptrace(PTRACE_SEIZE, tid, NULL, NULL) == 0) {
		bitmap_set(board->seized, (uint64_t)tid);
		board->slots[board->count++].thread.tid = tid;
	} else if (thread_state(tracer, tid) != 'Z') {
		board->refused_tid = tid;
		finish(tracer, TRACER_REFUSED);
	} else if (tid == board->pid) {
		tracer->leader_dead = true;
	}
}

static void seize_new_threads(struct tracer *tracer, bool quiet_only)
{
	const struct board *board = tracer->board;
	_Alignas(struct dirent64) char listing[8192];
	long size;

	lseek(tracer->tasks, 0, SEEK_SET);
	while ((size = syscall(SYS_getdents64, tracer->tasks, listing, sizeof(listing))) > 0) {
		for (const char *at = listing; at < listing + size;) {
			const long tid = strtol(at + offsetof(struct dirent64, d_name), NULL, 10);
			unsigned short length;

			if (tid > 0 && tid < TID_LIMIT &&
			    !bitmap_test(board->seized, (uint64_t)tid) &&
			    !(quiet_only && attracts_signals(tracer, (pid_t)tid)))
				seize(tracer, (pid_t)tid);
			memcpy(&length, at + offsetof(struct dirent64, d_reclen), sizeof(length));
			at += length;
		}
	}
}

/* All are seized before any is stopped, since a stopped thread passes its signals on. */
static void interrupt_new_threads(struct tracer *tracer, bool quiet_only)
{
	struct board *board = tracer->board;
	const size_t known = board->count;

	seize_new_threads(tracer, quiet_only);
	for (struct slot *slot = board->slots + known; slot < board->slots + board->count; slot++) {
		time_left(tracer);
		ptrace(PTRACE_INTERRUPT, slot->thread.tid, NULL, NULL);
		slot->state = SLOT_STOPPING;
	}
}

/* Two kinds never report: a leader that exits before the others, and a thread in vfork. */
static void look_at_straggler(struct tracer *tracer, struct slot *slot, uint64_t waited)
{
	const int state = thread_state(tracer, slot->thread.tid);

	if (state == 'Z' && slot->thread.tid == tracer->board->pid)
		note_exit(tracer, slot);
	else if (state == 'D' && waited > min_u64(STUCK_AFTER, tracer->board->max_pause_ns / 4))
		slot->state = SLOT_STUCK;
}

/* Returns how many threads are held. */
static size_t await_stops(struct tracer *tracer)
{
	struct board *board = tracer->board;
	const uint64_t since = clock_now();
	bool quiet = false;
	sigset_t child;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	for (;;) {
		size_t in_state[SLOT_GONE + 1] = { 0 };

		poll_threads(tracer);
		for (struct slot *slot = board->slots; slot < board->slots + board->count; slot++) {
			if (slot->state == SLOT_STOPPING && quiet)
				look_at_straggler(tracer, slot, clock_now() - since);
			in_state[slot->state]++;
		}
		if (!in_state[SLOT_STOPPING])
			return in_state[SLOT_STOPPED] + in_state[SLOT_STUCK];

		const struct timespec patience =
			to_timespec(min_u64(time_left(tracer), MILLISECOND));
		quiet = sigtimedwait(&child, NULL, &patience) < 0;
	}
}

/* A listing can miss a thread when another exits, so only the kernel's own count is proof. */
static void hold_all_threads(struct tracer *tracer)
{
	for (;; time_left(tracer)) {
		const size_t held = await_stops(tracer);
		const size_t total = bare_stat_field(tracer->dir, STAT_THREADS);

		if (total <= tracer->leader_dead)
			finish(tracer, TRACER_NO_TARGET);
		if (total == held + tracer->leader_dead)
			return;

		const size_t known = tracer->board->count;
		interrupt_new_threads(tracer, true);
		interrupt_new_threads(tracer, false);
		if (tracer->board->count == known)
			clock_sleep(RUN_ON_TIME); /* one that is on its way out may need our core */
	}
}

static void run_on(struct tracer *tracer)
{
	struct board *board = tracer->board;
	struct slot *const end = board->slots + board->count;

	for (struct slot *slot = board->slots; slot < end; slot++) {
		if (slot->run_on) {
			ptrace(PTRACE_CONT, slot->thread.tid, NULL, (long)slot->signal);
			slot->state = SLOT_STOPPING;
			slot->thread.has_registers = false;
		}
	}
	clock_sleep(RUN_ON_TIME);
	for (struct slot *slot = board->slots; slot < end; slot++)
		if (slot->run_on)
			ptrace(PTRACE_INTERRUPT, slot->thread.tid, NULL, NULL);
}

/* Returns 0 if none comes in time. The parent's death reads as a request to release. */
static int next_command(struct tracer *tracer, uint64_t patience_ns)
{
	const struct timespec patience = to_timespec(min_u64(time_left(tracer), patience_ns));
	struct pollfd parent = { .fd = tracer->socket, .events = POLLIN };
	char command;

	if (ppoll(&parent, 1, &patience, NULL) <= 0)
		return 0;
	return recv(tracer->socket, &command, 1, 0) == 1 ? command : TRACER_RELEASE;
}

/* Gives the parent its turn. */
static int await_command(struct tracer *tracer)
{
	int command = 0;

	turn_give(tracer->socket, -1);
	while (!command)
		command = next_command(tracer, UINT64_MAX);
	return command;
}

/* Each page that the target copies on write costs it a fault. Our exit ends the copy. */
static _Noreturn void hold_copy(struct tracer *tracer, uint64_t faults_before)
{
	const struct board *board = tracer->board;
	siginfo_t event;

	while (!next_command(tracer, board->allowance ? ALLOWANCE_INTERVAL : UINT64_MAX))
		if (board->allowance && bare_stat_field(tracer->dir, STAT_MINOR_FAULTS) >
						faults_before + board->allowance / PAGE)
			finish(tracer, TRACER_SQUEEZED);
	/* The OOM killer can empty it before it has exited, and what is gone reads as zeros. */
	if (ptrace(PTRACE_GETSIGINFO, board->injection.copy, NULL, &event) < 0)
		finish(tracer, TRACER_DIED);
	/* So that its memory is free again by the time that plumber goes on. */
	if (kill(board->injection.copy, SIGKILL) == 0)
		waitid(P_PID, (id_t)board->injection.copy, &event, WEXITED | __WALL);
	finish(tracer, TRACER_RELEASED);
}

/* Returns only if there is no copy. */
static void fork_target(struct tracer *tracer)
{
	struct board *board = tracer->board;
	const struct thread *thread = &board->slots[board->injection.slot].thread;
	AUTO_CLOSE const int task = bare_open_task(tracer->tasks, thread->tid);
	const uint64_t faults = bare_stat_field(tracer->dir, STAT_MINOR_FAULTS);

	inject_fork(&board->injection, thread, task);
	if (board->injection.outcome != INJECTION_FORKED)
		return;
	detach_stopped(board);
	board->released_at = clock_now();
	tracer->deadline = board->released_at + board->copy_lifetime_ns;
	set_timer(tracer, tracer->deadline);

	/* Under Yama, only its tracer may open its memory. */
	const int processes = open("/proc", O_PATH | O_DIRECTORY);
	turn_give(tracer->socket,
		  injection_open_copy(&board->injection,
				      bare_open_task(processes, board->injection.copy)));
	hold_copy(tracer, faults);
}

static _Noreturn void hold_chosen_threads(struct tracer *tracer)
{
	struct board *board = tracer->board;

	for (size_t i = 0; i < board->chosen_count; i++) {
		const size_t known = board->count;

		if (thread_state(tracer, board->chosen[i]) == 'R')
			seize(tracer, board->chosen[i]);
		if (board->count > known) {
			ptrace(PTRACE_INTERRUPT, board->chosen[i], NULL, NULL);
			board->slots[known].state = SLOT_STOPPING;
		}
	}
	await_stops(tracer);
	await_command(tracer);
	/* An exit would release them only once our address space is torn down. */
	detach_stopped(board);
	finish(tracer, TRACER_RELEASED);
}

static bool arm_timer(struct tracer *tracer)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };

	return syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &tracer->timer) == 0 &&
	       set_timer(tracer, tracer->deadline);
}

_Noreturn void tracer_main(struct board *board, int dir, int socket)
{
	struct tracer tracer = { .board = board, .dir = dir, .socket = socket };
	const struct sigaction by_default = { .sa_handler = SIG_DFL };

	prctl(PR_SET_NAME, "plumber-hold");
	prctl(PR_SET_TIMERSLACK, 1);
	/* Threads that run would otherwise take our core while the rest wait. */
	setpriority(PRIO_PROCESS, 0, -20);
	sigaction(SIGCHLD, &by_default, NULL); /* an ignored one would not wake us */
	tracer.tasks = openat(dir, "task", O_RDONLY | O_DIRECTORY);

	board->held_at = clock_now();
	tracer.deadline = board->held_at + board->max_pause_ns;
	if (!arm_timer(&tracer))
		finish(&tracer, TRACER_NO_TIMER);
	if (board->chosen_count)
		hold_chosen_threads(&tracer);
	for (;;) {
		hold_all_threads(&tracer);

		int command;
		while ((command = await_command(&tracer)) == TRACER_FORK)
			fork_target(&tracer);
		if (command == TRACER_RELEASE)
			finish(&tracer, TRACER_RELEASED);
		run_on(&tracer);
	}
}
