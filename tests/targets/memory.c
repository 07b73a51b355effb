/* Takes known amounts of each kind of memory, fragments its heap, and leaves threads unjoined. */
#include <alloca.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/targets/truth.h"

#define AMOUNT (16L << 20)
#define PAGE 4096L
#define BLOCK 1000L /* a usable size */
#define BLOCKS (AMOUNT / BLOCK)
#define PIN_SIZE 72
#define SCATTERED 100000

static void *volatile kept[SCATTERED];
static char *volatile doubtful[BLOCKS];
static void *volatile chain;

static void *filled(size_t size)
{
	return truth_clear(malloc(size));
}

static char *map(int protection, int flags, int fd)
{
	char *memory = mmap(NULL, AMOUNT, protection, flags, fd, 0);

	REQUIRE(memory != MAP_FAILED);
	return memory;
}

static void read_pages(const volatile char *memory)
{
	for (long at = 0; at < AMOUNT; at += PAGE)
		REQUIRE(memory[at] == 0);
}

static void take_leaked(void)
{
	for (long i = 0; i < BLOCKS; i++)
		filled(BLOCK);
}

static void take_maybe_leaked(void)
{
	for (long i = 0; i < BLOCKS; i++)
		doubtful[i] = (char *)filled(BLOCK) + 200 + i % 700;
}

static void keep(void **block)
{
	*block = chain;
	chain = block;
}

/* Only the part of a block that was touched is resident. */
static void take_reached(void)
{
	for (long i = 0; i < BLOCKS / 2; i++)
		keep(filled(BLOCK));
	keep(memset(malloc(4 * AMOUNT), 0, AMOUNT / 2));
}

static void take_free_resident(void)
{
	for (long i = 0; i < BLOCKS; i++)
		kept[i] = filled(BLOCK);
	keep(filled(BLOCK));
	for (long i = 0; i < BLOCKS; i++) {
		free(kept[i]);
		kept[i] = NULL;
	}
}

/* Each block has a header of one word. */
static void take_allocator(void)
{
	for (size_t i = 0; i < AMOUNT / sizeof(size_t); i++)
		keep(filled(3 * sizeof(size_t)));
}

static void *use_stack(void *unused)
{
	memset(alloca(AMOUNT), 0, AMOUNT);
	truth_park();
}

static void take_stacks(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 4 * AMOUNT);
	REQUIRE(pthread_create(&thread, &attributes, use_stack, NULL) == 0);
	truth_await_parked();
}

/* Memory that was only read is the zero page, and counts for nothing. */
static void take_anonymous(void)
{
	memset(map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1, AMOUNT);
	read_pages(map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1));
}

static void take_shared(void)
{
	memset(map(PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1), 1, AMOUNT);
}

/* Maps the file that the test made, in both of the ways that are measured differently. */
static void take_files(void)
{
	const int fd = open("file", O_RDONLY);
	char *private = map(PROT_READ, MAP_PRIVATE, fd), *shared = map(PROT_READ, MAP_SHARED, fd);

	read_pages(private);
	read_pages(shared);
	REQUIRE(munmap(private, AMOUNT / 2) == 0 && munmap(shared, AMOUNT / 2) == 0);
}

/* Frees 99 blocks in 100, of sizes that go to the tcache, the fastbins and the other bins. */
static void fragment(void)
{
	for (long i = 0; i < SCATTERED; i++)
		kept[i] = filled(i % 100 == 50 ? PIN_SIZE : (size_t)(24 + i * 37 % 400));
	for (long i = 0; i < SCATTERED; i++) {
		if (i % 100 != 50) {
			free(kept[i]);
			kept[i] = NULL;
		}
	}
	truth_fact("pins", SCATTERED / 100);
}

static void fragment_in_thread(void)
{
	truth_start_thread(fragment);
}

/* Fastbins are merged only on demand, so these stay below the top chunk until it is trimmed. */
static void free_all(void)
{
	for (long i = 0; i < SCATTERED; i++)
		kept[i] = filled(100);
	for (long i = 0; i < SCATTERED; i++) {
		free(kept[i]);
		kept[i] = NULL;
	}
}

static void trim(void)
{
	malloc_trim(0);
}

static void *do_nothing(void *unused)
{
	return NULL;
}

/* Of every four threads, one is joined, one detached, and two are forgotten. */
static void forget_threads(void)
{
	static pthread_t threads[400];
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 128 << 10);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		REQUIRE(pthread_create(&threads[i], &attributes, do_nothing, NULL) == 0);
	for (size_t i = 0; i < COUNT_OF(threads); i += 4)
		REQUIRE(pthread_join(threads[i], NULL) == 0 && pthread_detach(threads[i + 1]) == 0);
	truth_fact("unjoined", COUNT_OF(threads) / 2);
}

static void allocate_once(void)
{
	keep(filled(BLOCK));
}

static void idle_threads(void)
{
	for (int i = 0; i < 100; i++)
		truth_start_thread(allocate_once);
}

static void obey(const char *command)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} commands[] = {
		{ "leaked", take_leaked },
		{ "maybe_leaked", take_maybe_leaked },
		{ "reached", take_reached },
		{ "free_resident", take_free_resident },
		{ "allocator", take_allocator },
		{ "stacks", take_stacks },
		{ "anonymous", take_anonymous },
		{ "shared", take_shared },
		{ "files", take_files },
		{ "fragment", fragment },
		{ "fragment_in_thread", fragment_in_thread },
		{ "free_all", free_all },
		{ "trim", trim },
		{ "idle_threads", idle_threads },
		{ "forget_threads", forget_threads },
	};
	size_t i = 0;

	while (strcmp(command, commands[i].name) != 0)
		REQUIRE(++i < COUNT_OF(commands));
	commands[i].run();
}

static void set_up(void)
{
	enum {
		SET_THP_DISABLE = 41
	};

	/* A huge page would round each amount up. */
	prctl(SET_THP_DISABLE, 1, 0, 0, 0);
	keep(filled(BLOCK));
	truth_fact("amount", AMOUNT);
}

int main(void)
{
	truth_serve(set_up, obey);
}
