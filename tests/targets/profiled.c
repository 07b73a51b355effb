/* Allocates only when told to, and always alike. With arguments, it obeys those and exits. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "tests/targets/truth.h"

/* The barrier after a call keeps it from becoming a jump, which would leave no frame. */
#define KEEP_FRAME() __asm__ volatile("" : : : "memory")
#define SITE static __attribute__((noinline, used))

static const size_t page = 4096;
static void *kept[4096];
static size_t kept_count;

static void keep(void *block)
{
	REQUIRE(block && kept_count < COUNT_OF(kept));
	kept[kept_count++] = block;
}

SITE void by_malloc(size_t size)
{
	keep(malloc(size));
}

SITE void by_calloc(void)
{
	keep(calloc(30, 101));
}

SITE void by_realloc(void)
{
	void *block = NULL;

	for (size_t size = 100; size < 20000; size *= 3)
		REQUIRE(block = realloc(block, size)); /* NOLINT(*-realloc-usage) */
	keep(block);
}

SITE void by_memalign(void)
{
	void *block;

	/* A multiple of the alignment, to which gperftools would round any other size. */
	REQUIRE(posix_memalign(&block, 256, 1536) == 0);
	keep(block);
}

SITE void short_lived(void)
{
	free(malloc(5000));
	KEEP_FRAME();
}

SITE void *in_thread(void *unused)
{
	by_malloc(77777);
	return NULL;
}

SITE void work(void)
{
	for (size_t i = 0; i < 20; i++) {
		by_malloc(1000 + i);
		by_calloc();
		by_realloc();
		by_memalign();
		short_lived();
	}
	by_malloc(1 << 20);
	for (size_t i = 0; i < kept_count; i += 3)
		free(kept[i]);
}

TRUTH_INLINE void inlined(void)
{
	keep(malloc(4242)); /* the inner line */
}

SITE void odd_name(void) __asm__("\"odd;<b>name\033\"");
SITE void odd_name(void)
{
	inlined(); /* the outer line */
}

SITE char *map_pages(size_t count)
{
	char *start = mmap(NULL, count * page - 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(start != MAP_FAILED);
	return start;
}

SITE void remap_pages(char *start)
{
	REQUIRE(mremap(start, 2 * page, 50 * page, MREMAP_MAYMOVE) != MAP_FAILED);
}

SITE void move_break(void)
{
	REQUIRE((intptr_t)sbrk(1000) != -1 && (intptr_t)sbrk(-200) != -1);
}

SITE void map(void)
{
	char *start = map_pages(10);

	REQUIRE(munmap(start + 3 * page, 2 * page) == 0);
	remap_pages(map_pages(2));
	move_break();
	by_malloc(64 << 20);
	KEEP_FRAME();
}

SITE void use_plugin(const char *path)
{
	void *plugin = dlopen(path, RTLD_NOW);

	REQUIRE(plugin);
	usleep(200000); /* plumber sees a library come or go a moment later */
	keep(((void *(*)(void))dlsym(plugin, "plugin_allocate"))());
	usleep(200000);
	dlclose(plugin);
	usleep(200000);
}

static void obey(const char *command)
{
	const char *argument = strchr(command, '=');
	pthread_t thread;

	if (strncmp(command, "keep=", 5) == 0)
		by_malloc(strtoul(argument + 1, NULL, 10));
	else if (strncmp(command, "plugin=", 7) == 0)
		use_plugin(argument + 1);
	else if (strcmp(command, "drop") == 0)
		free(kept[--kept_count]);
	else if (strcmp(command, "work") == 0)
		work();
	else if (strcmp(command, "odd") == 0)
		odd_name();
	else if (strcmp(command, "map") == 0)
		map();
	else if (strcmp(command, "thread") == 0)
		REQUIRE(!pthread_create(&thread, NULL, in_thread, NULL) &&
			!pthread_join(thread, NULL));
	else
		truth_fail(__FILE__, __LINE__, command);
	KEEP_FRAME();
}

int main(int argc, char **argv)
{
	if (argc == 1)
		truth_serve(NULL, obey);
	for (int i = 1; i < argc; i++)
		obey(argv[i]);
	return 0;
}
