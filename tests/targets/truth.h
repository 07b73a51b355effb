/*
 * A target states its own truth on standard output, and obeys commands on standard input:
 *
 *	block NAME ADDRESS USABLE_SIZE STATE	replaces what was said of that address
 *	fact NAME VALUE
 *	ready					the heap now stays as it is until the next command
 *
 * For that to be true, no copy of a pointer may linger. So plain pointers live only in functions
 * that return before a scan, such as the two given to truth_serve(); whatever must be remembered
 * is kept hidden; and a thread wipes its dead stack and its registers before it waits.
 *
 * Only truth_alloc() and starting a thread allocate. This is C and C++, and needs glibc 2.12.
 */
#ifndef TESTS_TARGETS_TRUTH_H
#define TESTS_TARGETS_TRUTH_H

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef PR_SET_PTRACER
#define PR_SET_PTRACER 0x59616d61
#endif
#ifndef PR_SET_PTRACER_ANY
#define PR_SET_PTRACER_ANY (-1UL)
#endif

/* musl has none of these, and nothing to tune or trim. */
#ifndef __GLIBC__
#define TEMP_FAILURE_RETRY(call)                                   \
	({                                                         \
		long retried;                                      \
		while ((retried = (call)) == -1 && errno == EINTR) \
			;                                          \
		retried;                                           \
	})
#define mallopt(parameter, value) ({ 1; })
#define malloc_trim(pad) ((void)0)
#define pvalloc(size) valloc(((size) + 4095) / 4096 * 4096)
#endif

#define NOINLINE __attribute__((noinline))
#define TRUTH_INLINE static inline __attribute__((always_inline))
#define TRUTH_OUTLINE static __attribute__((noinline, unused))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TRUTH_FREE "free"
#define TRUTH_LEAKED "LEAKED"
#define TRUTH_MAYBE_LEAKED "MAYBE_LEAKED"
#define TRUTH_REACHED "reached"
/* Freed, and perhaps merged with a neighbour or unmapped: no allocated block starts there. */
#define TRUTH_GONE "gone"

/* A thread that waits needs this much stack below its frame, coroutines included. */
enum {
	TRUTH_SCRUB_BYTES = 32 * 1024
};

#define REQUIRE(condition) ((condition) ? (void)0 : truth_fail(__FILE__, __LINE__, #condition))

TRUTH_OUTLINE __attribute__((noreturn)) void truth_fail(const char *file, int line,
							const char *condition)
{
	fprintf(stderr, "%s:%d: %s is false (errno %d)\n", file, line, condition, errno);
	_exit(EXIT_FAILURE);
}

/* Lets plumber in under Yama, and ties our life to the parent's. Call it again after fork(). */
static inline void truth_init(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	REQUIRE(prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0);
}

/* The complement of a user address is not one, even with its top 16 bits masked. */
typedef uintptr_t hidden_ptr;

static inline hidden_ptr truth_hide(const void *pointer)
{
	hidden_ptr hidden = ~(uintptr_t)pointer;

	__asm__ volatile("" : "+r"(hidden) : : "memory"); /* or the compiler keeps the plain one */
	return hidden;
}

static inline void *truth_reveal(hidden_ptr hidden)
{
	__asm__ volatile("" : "+r"(hidden));
	return (void *)~hidden; /* NOLINT(performance-no-int-to-ptr) */
}

/* Writes one line, in one piece. */
TRUTH_OUTLINE __attribute__((format(printf, 1, 2))) void truth_say(const char *format, ...)
{
	char line[256];
	va_list args;

	va_start(args, format);
	const int length = vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	REQUIRE(length >= 0 && (size_t)length < sizeof(line));
	line[length] = '\n';
	REQUIRE(TEMP_FAILURE_RETRY(write(STDOUT_FILENO, line, (size_t)length + 1)) == length + 1);
}

static inline void truth_fact(const char *name, long value)
{
	truth_say("fact %s %ld", name, value);
}

/* Announces a block that is still allocated, and returns it. */
static inline void *truth_block(const char *name, void *block, const char *state)
{
	truth_say("block %s %p %zu %s", name, block, malloc_usable_size(block), state);
	return block;
}

/* Clears all of a block, since malloc leaves its own links in the ones that it reuses. */
static inline void *truth_clear(void *block)
{
	REQUIRE(block);
	return memset(block, 0, malloc_usable_size(block));
}

/* Allocates, clears and announces. */
static inline void *truth_alloc(const char *name, size_t size, const char *state)
{
	/* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): 0 is a size too */
	return truth_block(name, truth_clear(malloc(size)), state);
}

/* All that the compiler may use, apart from the stack and frame pointers. */
#define TRUTH_ALL_REGISTERS                                                                      \
	"rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", \
		"r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",   \
		"xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"

/* Wipes the dead stack, the red zone and every register that can hold a stale pointer. */
TRUTH_INLINE void truth_scrub(void)
{
	/* An XSAVE area that holds only the default MXCSR: restoring it resets all the rest. */
	static const uint32_t clean[1024]
		__attribute__((aligned(64))) = { 0, 0, 0, 0, 0, 0, 0x1f80 };
	enum {
		X87_SSE_AVX_AVX512_APX = 0x800e7
	};

	__asm__ volatile("mov %[components], %%eax\n\t"
			 "xor %%edx, %%edx\n\t"
			 "xrstor %[clean]\n\t"
			 "lea -%c[bytes](%%rsp), %%rdi\n\t"
			 "mov %[bytes], %%ecx\n\t"
			 "xor %%eax, %%eax\n\t"
			 "rep stosb\n\t"
			 ".irp r, ebx, esi, edi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d\n\t"
			 "xor %%\\r, %%\\r\n\t"
			 ".endr"
			 :
			 : [clean] "m"(clean), [bytes] "i"(TRUTH_SCRUB_BYTES),
			   [components] "i"(X87_SSE_AVX_AVX512_APX)
			 : TRUTH_ALL_REGISTERS, "cc", "memory");
}

/* Says "ready" and returns the next command. Exits at the end of the input. */
TRUTH_OUTLINE const char *truth_next_command(void)
{
	static char command[128];
	size_t length = 0;

	REQUIRE(TEMP_FAILURE_RETRY(write(STDOUT_FILENO, "ready\n", 6)) == 6);
	for (;; length++) {
		REQUIRE(length < sizeof(command));
		if (TEMP_FAILURE_RETRY(read(STDIN_FILENO, &command[length], 1)) != 1)
			_exit(EXIT_SUCCESS);
		if (command[length] == '\n')
			break;
	}
	command[length] = '\0';
	return command;
}

/* Scrubs, says "ready" and returns the next command. The caller's frame stays a root. */
TRUTH_INLINE const char *truth_wait(void)
{
	truth_scrub();
	return truth_next_command();
}

/* The usual main(): runs `set_up`, then `obey` for each command. Either may be NULL. */
TRUTH_OUTLINE __attribute__((noreturn)) void truth_serve(void (*set_up)(void),
							 void (*obey)(const char *command))
{
	__asm__("" : "+r"(set_up), "+r"(obey)); /* inlined, their frames would never die */
	truth_init();
	if (set_up)
		set_up();
	for (;;) {
		const char *command = truth_wait();

		if (obey)
			obey(command);
	}
}

static int truth_parked __attribute__((unused));

/* Scrubs, lets truth_start_thread() return, and sleeps for good. The caller's frame stays. */
TRUTH_INLINE __attribute__((noreturn)) void truth_park(void)
{
	truth_scrub();
	__atomic_store_n(&truth_parked, 1, __ATOMIC_RELEASE);
	for (;;)
		pause();
}

static inline void truth_await_parked(void)
{
	while (!__atomic_exchange_n(&truth_parked, 0, __ATOMIC_ACQUIRE))
		usleep(200);
}

TRUTH_OUTLINE void *truth_thread_main(void *body)
{
	((void (*)(void))body)();
	truth_park();
}

/* Runs `body` in a new thread, which then parks unless `body` did. Returns once it is parked. */
static inline pthread_t truth_start_thread(void (*body)(void))
{
	pthread_t thread;

	truth_scrub(); /* some versions copy a little dead stack into the new descriptor */
	REQUIRE(pthread_create(&thread, NULL, truth_thread_main, (void *)body) == 0);
	truth_await_parked();
	return thread;
}

#endif
