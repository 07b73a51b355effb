/*
 * A process that notices whatever a fork on plumber's behalf might do to it, and ends if that is
 * harm. Any command has it look. It runs under a subreaper of its own, which adopts the copy.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <time.h>
#include <ucontext.h>

#include "tests/targets/scenario.h"

enum {
	WIPE_ON_FORK = 18,
	NR_USERFAULTFD = 323,
	UFFD_VERSION = 0xaa,
	UFFD_TELL_OF_FORKS = 2,
	UFFD_ON_WRITE = 2,
	NR_RSEQ = 334,
	RSEQ_SIGNATURE = 0x53053053,
	LAPS = 1 << 20
};

#define PATTERN 0x5a5aa5a5c3c33c3c
#define SMALL_STACK (48 * KIB)

static char alternate_stack[64 * KIB];
static volatile sig_atomic_t children_heard_of;
static void *volatile shuttled, *volatile *volatile other_berth;
static const char *guarded;
static size_t guarded_size;
static void **undecided_page;

static void hear_of_child(int number)
{
	children_heard_of++;
}

static void inspect(const char *command)
{
	sigset_t blocked;
	stack_t stack;

	REQUIRE(!children_heard_of);
	REQUIRE(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
	REQUIRE(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0);
	for (int number = 1; number < 32; number++)
		REQUIRE(sigismember(&blocked, number) == (number == SIGUSR2));
	REQUIRE(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == alternate_stack &&
		!stack.ss_flags);
	for (size_t i = 0; i < guarded_size; i++)
		REQUIRE(guarded[i] == 'g');
}

static void await_command(void)
{
	truth_scrub();
	inspect(truth_next_command());
}

/* Runs `work` again and again, until there is a command. */
static void serve_between(void (*work)(void))
{
	for (;;) {
		struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
		char command[16];

		truth_say("ready");
		do
			work();
		while (poll(&input, 1, 0) <= 0);
		if (read(STDIN_FILENO, command, sizeof(command)) <= 0)
			_exit(EXIT_SUCCESS);
		inspect(NULL);
	}
}

/* Spins with a pattern in the general and the vector registers, and in the carry flag. */
static void compute(void)
{
	uint64_t changed;

	__asm__ volatile("mov %[pattern], %%rax\n\t"
			 ".irp r, rbx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n\t"
			 "mov %%rax, %%\\r\n\t"
			 ".endr\n\t"
			 "vmovq %%rax, %%xmm7\n\t"
			 "vpbroadcastq %%xmm7, %%ymm7\n\t"
			 "mov %[laps], %%ecx\n\t"
			 "stc\n"
			 "1:\tdec %%ecx\n\t"
			 "jnz 1b\n\t"
			 "setnc %%cl\n\t"
			 ".irp r, rbx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n\t"
			 "xor %%rax, %%\\r\n\t"
			 "or %%\\r, %%rcx\n\t"
			 ".endr\n\t"
			 "vextracti128 $1, %%ymm7, %%xmm7\n\t"
			 "vmovq %%xmm7, %%rdx\n\t"
			 "xor %%rdx, %%rax\n\t"
			 "or %%rcx, %%rax\n\t"
			 "vzeroupper"
			 : "=a"(changed)
			 : [pattern] "i"(PATTERN), [laps] "i"(LAPS)
			 : "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12",
			   "r13", "r14", "r15", "xmm7", "cc");
	REQUIRE(!changed);
}

static void computing(void)
{
	serve_between(compute);
}

/* Every signal is let in only for the wait, which must come back neither early nor with EINTR. */
static void nap(void)
{
	const struct timespec length = { 0, 20L * 1000 * 1000 };
	struct timespec before, after;
	sigset_t none;

	sigemptyset(&none);
	clock_gettime(CLOCK_MONOTONIC, &before);
	REQUIRE(ppoll(NULL, 0, &length, &none) == 0);
	clock_gettime(CLOCK_MONOTONIC, &after);
	REQUIRE((after.tv_sec - before.tv_sec) * 1000000000 + after.tv_nsec - before.tv_nsec >=
		length.tv_nsec);
}

static void napping(void)
{
	serve_between(nap);
}

static void *churn(void *unused)
{
	for (size_t size = 1;; size = size * 7 % 3001) {
		free(truth_clear(malloc(size)));
		if (size % 64 == 0)
			usleep(50);
	}
	return NULL;
}

static void idle(void)
{
	alloc_kept(SMALL)[1] = truth_alloc("held", LARGE, TRUTH_REACHED);
	alloc_lost(SMALL);
}

static void busy(void)
{
	pthread_t thread;

	idle();
	for (int i = 0; i < 2; i++)
		REQUIRE(pthread_create(&thread, NULL, churn, NULL) == 0);
}

static void **map_with_advice(int sharing, int advice)
{
	void **words = map_anonymous(3 * PAGE, sharing);

	REQUIRE(madvise(words, 3 * PAGE, advice) == 0);
	return words + PAGE / sizeof(*words);
}

static void unfrozen(void)
{
	*map_with_advice(MAP_SHARED, MADV_NORMAL) = truth_alloc("shared", SMALL, TRUTH_REACHED);
	*map_with_advice(MAP_PRIVATE, MADV_DONTFORK) = truth_alloc("absent", SMALL, TRUTH_REACHED);
	*map_with_advice(MAP_PRIVATE, WIPE_ON_FORK) = truth_alloc("wiped", SMALL, TRUTH_REACHED);
	alloc_lost(SMALL);
}

static void unforked_program(void)
{
	/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
	extern char __executable_start[];

	idle();
	REQUIRE(madvise(__executable_start, PAGE, MADV_DONTFORK) == 0);
}

/* A command marks the page. */
static void undecided(void)
{
	undecided_page = map_with_advice(MAP_PRIVATE, MADV_NORMAL);
	*undecided_page = truth_alloc("held", SMALL, TRUTH_REACHED);
}

/* Stores to so much of the ballast, and changes nothing. */
static void rewrite(size_t bytes)
{
	void *volatile *block = scenario_kept;

	for (size_t done = 0; block && done < bytes; done += KIB, block = *block)
		*block = *block;
}

static void obey(const char *command)
{
	if (strcmp(command, "dontfork") == 0)
		REQUIRE(madvise(undecided_page, PAGE, MADV_DONTFORK) == 0);
	if (strcmp(command, "wipeonfork") == 0)
		REQUIRE(madvise(undecided_page, PAGE, WIPE_ON_FORK) == 0);
	if (strncmp(command, "rewrite ", strlen("rewrite ")) == 0)
		rewrite(strtoul(command + strlen("rewrite "), NULL, 10) * MIB);
	inspect(command);
}

/* The one pointer is always in shared memory or in a global, and seldom in both. */
static NOINLINE void move(void *volatile *from, void *volatile *to)
{
	*to = *from;
	*from = NULL;
}

static void *shuttle(void *unused)
{
	for (int lap = 0;; lap++) {
		lap % 2 ? move(other_berth, &shuttled) : move(&shuttled, other_berth);
		truth_scrub();
		usleep(100);
	}
	return NULL;
}

static void shuttling(void)
{
	pthread_t thread;

	other_berth = map_anonymous(PAGE, MAP_SHARED);
	shuttled = truth_alloc("shuttled", SMALL, TRUTH_REACHED);
	REQUIRE(pthread_create(&thread, NULL, shuttle, NULL) == 0);
}

static void serve(void)
{
	for (;;)
		await_command();
}

/* What lies just below the stack in use must stay as it is. */
static __attribute__((noreturn)) void serve_on(char *memory, size_t size)
{
	static ucontext_t context;

	guarded_size = size - SMALL_STACK;
	guarded = memset(memory, 'g', guarded_size);
	REQUIRE(getcontext(&context) == 0);
	context.uc_stack = (stack_t){ .ss_sp = memory + guarded_size, .ss_size = SMALL_STACK };
	makecontext(&context, serve, 0);
	setcontext(&context);
	abort();
}

static void carved_stack(void)
{
	char memory[2 * SMALL_STACK];

	serve_on(memory, sizeof(memory));
}

/* The first stack has been used to its very end. */
static void deep_stack(void)
{
	char memory[MIB];

	memset(memory, 1, sizeof(memory));
}

static void coroutine(void)
{
	serve_on(map_anonymous(2 * SMALL_STACK, MAP_PRIVATE), 2 * SMALL_STACK);
}

static void coroutine_and_thread(void)
{
	truth_start_thread(idle);
	coroutine();
}

static void seccomp(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ COUNT_OF(rules), rules }) == 0);
}

static void subreaper(void)
{
	REQUIRE(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
}

/* A fork would wait for somebody to read of it. Older systems' headers lack these numbers. */
static void write_watched(void)
{
	const int fd = (int)syscall(NR_USERFAULTFD, 0);
	uint64_t api[3] = { UFFD_VERSION, UFFD_TELL_OF_FORKS };
	uint64_t range[4] = { (uintptr_t)map_anonymous(PAGE, MAP_PRIVATE), PAGE, UFFD_ON_WRITE };

	truth_fact("possible", ioctl(fd, _IOWR(UFFD_VERSION, 0x3f, uint64_t[3]), api) == 0 &&
				       ioctl(fd, _IOWR(UFFD_VERSION, 0, uint64_t[4]), range) == 0);
}

static void task_limit(void)
{
	REQUIRE(setrlimit(RLIMIT_NPROC, &(struct rlimit){ 2, 2 }) == 0);
}

static void new_pid_namespace(void)
{
	truth_fact("possible", unshare(CLONE_NEWPID) == 0);
}

/* The kernel lets a task with a deadline have no children. */
static void cannot_fork(void)
{
	const uint64_t attributes[6] = {
		48 | UINT64_C(6) << 32, 0, 0, 5000000, 100000000, 100000000
	};

	truth_fact("possible", syscall(SYS_sched_setattr, 0, attributes, 0) == 0);
}

/* It never leaves the section but by an abort, and then goes straight back. glibc must not
 * register. */
static void in_rseq(void)
{
	static _Alignas(32) uint64_t area[4], section[4];

	truth_fact("possible", syscall(NR_RSEQ, area, sizeof(area), 0, RSEQ_SIGNATURE) == 0);
	truth_say("ready");
	__asm__ volatile("lea 1f(%%rip), %%rax\n\t"
			 "mov %%rax, 8(%[section])\n\t"
			 "movq $2, 16(%[section])\n\t"
			 "lea 2f(%%rip), %%rax\n\t"
			 "mov %%rax, 24(%[section])\n\t"
			 "jmp 2f\n\t"
			 ".long %c[signature]\n"
			 "2:\tmov %[section], 8(%[area])\n"
			 "1:\tjmp 1b"
			 :
			 : [section] "r"(section), [area] "r"(area), [signature] "i"(RSEQ_SIGNATURE)
			 : "rax", "memory");
}

static void run_under_subreaper(void)
{
	subreaper();

	const pid_t worker = fork();
	REQUIRE(worker >= 0);
	if (worker == 0) {
		truth_init();
		truth_fact("pid", getpid());
		return;
	}
	truth_init();
	while (wait(NULL) != worker)
		;
	_exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "idle", idle },
		{ "busy", busy },
		{ "computing", computing },
		{ "napping", napping },
		{ "unfrozen", unfrozen },
		{ "unforked-program", unforked_program },
		{ "undecided", undecided },
		{ "shuttling", shuttling },
		{ "carved-stack", carved_stack },
		{ "deep-stack", deep_stack },
		{ "coroutine", coroutine },
		{ "coroutine-and-thread", coroutine_and_thread },
		{ "seccomp", seccomp },
		{ "subreaper", subreaper },
		{ "write-watched", write_watched },
		{ "task-limit", task_limit },
		{ "new-pid-namespace", new_pid_namespace },
		{ "cannot-fork", cannot_fork },
		{ "in-rseq", in_rseq },
	};
	const stack_t stack = { .ss_sp = alternate_stack, .ss_size = sizeof(alternate_stack) };
	sigset_t blocked;

	run_under_subreaper();
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR2);
	REQUIRE(sigprocmask(SIG_SETMASK, &blocked, NULL) == 0 && sigaltstack(&stack, NULL) == 0);
	REQUIRE(signal(SIGCHLD, hear_of_child) != SIG_ERR);
	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
