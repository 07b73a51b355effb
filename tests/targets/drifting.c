/*
 * A service whose heap changes on command, run as `drifting [workers]`:
 *
 *	leak N	  loses N receipts
 *	keep N	  adds N sessions to a global list
 *	drop N	  frees N of them
 *	spread N  keeps N more blocks, each of a size of its own, under a root of its own
 *	descend N moves N frames down the stack, away from the frame that holds a buffer
 *	retune N  keeps N more handlers, which all point to another function than before
 *
 * It states how many bytes it has leaked and holds in sessions.
 */
#include <sys/mman.h>

#include "tests/targets/truth.h"

#ifndef SYS_memfd_create
#define SYS_memfd_create 319
#endif

#define WORKERS 2
#define SHELF(n) void *shelf_##n;
#define SHELF_ADDRESS(n) &shelf_##n,
#define TEN(each, n)                                                                            \
	each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) \
		each(n##8) each(n##9)
#define ALL_SHELVES(each) TEN(each, 1) TEN(each, 2) TEN(each, 3) TEN(each, 4)

struct session {
	struct session *next;
	char user[496];
};

struct session *sessions;
void *handlers;
ALL_SHELVES(SHELF)

static long leaked_bytes, session_bytes;

static void *allocate(size_t size, long *account)
{
	void *block = truth_clear(malloc(size));

	if (account)
		*account += (long)malloc_usable_size(block);
	return block;
}

static void keep_session(void)
{
	struct session *session = allocate(sizeof(*session), &session_bytes);

	session->next = sessions;
	sessions = session;
}

static void drop_session(void)
{
	struct session *session = sessions;

	sessions = session->next;
	session_bytes -= (long)malloc_usable_size(session);
	free(truth_clear(session));
}

static void leak_receipt(void)
{
	allocate(200, &leaked_bytes);
}

static void fill_shelf(void)
{
	static void **const shelves[] = { ALL_SHELVES(SHELF_ADDRESS) };
	static size_t filled;

	REQUIRE(filled < COUNT_OF(shelves));
	void **block = allocate(600 + 16 * filled, NULL);
	block[8 + filled] = block; /* a pointer so far in gives each size a type of its own */
	*shelves[filled++] = block;
}

static void retune(long count)
{
	void (*const function)(void) = handlers ? drop_session : keep_session;

	for (long i = 0; i < count; i++) {
		void **handler = allocate(88, NULL);

		handler[0] = handlers ?: handler;
		handlers = handler;
	}
	for (void **handler = handlers; handler && handler[1] != function; handler = handler[0])
		handler[1] = function;
}

/* Returns how many frames to descend. */
static NOINLINE long obey(const char *command)
{
	static const struct {
		const char *word;
		void (*step)(void);
	} steps[] = { { "leak ", leak_receipt },
		      { "keep ", keep_session },
		      { "drop ", drop_session },
		      { "spread ", fill_shelf } };
	const long count = strtol(command + strcspn(command, " "), NULL, 10);

	for (size_t i = 0; i < COUNT_OF(steps); i++)
		if (strncmp(command, steps[i].word, strlen(steps[i].word)) == 0)
			for (long done = 0; done < count; done++)
				steps[i].step();
	if (strncmp(command, "retune ", 7) == 0)
		retune(count);
	truth_fact("leaked", leaked_bytes);
	truth_fact("sessions", session_bytes);
	return strncmp(command, "descend ", 8) == 0 ? count : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static NOINLINE void serve(long frames)
{
	if (frames > 0)
		serve(frames - 1);
	while ((frames = obey(truth_wait())) >= 0)
		if (frames)
			serve(frames - 1);
}

static NOINLINE void start_worker(int number)
{
	int ready[2];
	char name[16];

	REQUIRE(pipe(ready) == 0);

	const pid_t worker = fork();
	REQUIRE(worker >= 0);
	if (worker == 0) {
		truth_init();
		for (int i = 0; i < 10; i++)
			leak_receipt();
		truth_scrub();
		close(ready[1]);
		truth_park();
	}
	close(ready[1]);
	REQUIRE(read(ready[0], name, 1) == 0);
	snprintf(name, sizeof(name), "worker%d", number);
	truth_fact(name, worker);
}

/* A root in a mapping whose name differs in each process. */
static NOINLINE void fill_mapping(void)
{
	char name[32];

	snprintf(name, sizeof(name), "cache-%d", getpid());

	const int fd = (int)syscall(SYS_memfd_create, name, 0);
	REQUIRE(fd >= 0 && ftruncate(fd, 4096) == 0);

	void **page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	REQUIRE(page != MAP_FAILED);
	*page = allocate(3000, NULL);
}

static NOINLINE void fill_buffer(void *volatile *buffer)
{
	*buffer = allocate(5000, NULL);
}

int main(int argc, char **argv)
{
	void *volatile buffer;

	truth_init();
	fill_buffer(&buffer);
	fill_mapping();
	for (int i = 0; argc > 1 && strcmp(argv[1], "workers") == 0 && i < WORKERS; i++)
		start_worker(i);
	serve(0);
	return buffer != NULL;
}
