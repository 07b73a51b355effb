/* Does what it is told while it is watched, and says how many blocks it took and gave back. */
#include <malloc.h>
#include <sys/wait.h>

#include <cstdint>
#include <cstdlib>
#include <new>

#include "tests/targets/truth.h"

#define THREADS 20
#define ROUNDS 10

/* Not every compiler declares these unasked. */
void operator delete(void *, size_t) noexcept;
void operator delete[](void *, size_t, std::align_val_t) noexcept;

static void *volatile sink;
static volatile size_t too_much = SIZE_MAX / 4;

static void call_each_function()
{
	void *block;

	free(malloc(24));
	free(calloc(3, 8));
	free(memalign(64, 24));
	free(aligned_alloc(64, 64));
	free(valloc(24));
	REQUIRE(posix_memalign(&block, 64, 24) == 0);
	free(block);
	block = realloc(sink, 24);
	block = realloc(block, 5000);
	REQUIRE(!realloc(block, too_much));
	REQUIRE(!malloc(too_much));
	free(block);
	free(sink);
	truth_fact("blocks", 8);
}

static void call_each_operator()
{
	const std::align_val_t wide{ 64 };

	operator delete(operator new(24));
	operator delete[](operator new[](24));
	operator delete(operator new(24), 24);
	operator delete(operator new(24, std::nothrow), std::nothrow);
	operator delete(operator new(64, wide), wide);
	operator delete[](operator new[](64, wide, std::nothrow), 64, wide);
	truth_fact("blocks", 6);
}

static void give_up()
{
	throw std::bad_alloc();
}

static void catch_failures()
{
	int caught = 0;

	std::set_new_handler(give_up);
	for (int i = 0; i < ROUNDS; i++) {
		try {
			sink = operator new(too_much);
		} catch (const std::bad_alloc &) {
			caught++;
		}
		usleep(2000);
	}
	truth_fact("caught", caught);
}

static void *lose_one(void *)
{
	memset(malloc(200), 1, 200); /* SITE newborn */
	return nullptr;
}

static void start_threads()
{
	for (int i = 0; i < THREADS; i++) {
		pthread_t thread;

		REQUIRE(pthread_create(&thread, nullptr, lose_one, nullptr) == 0);
		pthread_join(thread, nullptr);
	}
	truth_fact("threads", THREADS);
}

static void copy_strings()
{
	static char text[1000];

	memset(text, 'x', sizeof(text) - 1);
	sink = strdup(text);
	sink = strndup(text, 299);
	sink = nullptr;
	truth_fact("bytes", 1300);
}

static int first_byte_of_malloc()
{
	return *reinterpret_cast<const volatile uint8_t *>(&malloc);
}

static void fork_child()
{
	const pid_t child = fork();
	int status;

	if (child == 0) {
		for (int i = 0; i < ROUNDS; i++)
			free(malloc(24));
		_exit(first_byte_of_malloc());
	}
	REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
	truth_fact("in_child", WEXITSTATUS(status));
	truth_fact("in_parent", first_byte_of_malloc());
}

static void obey(const char *command)
{
	if (strcmp(command, "functions") == 0)
		call_each_function();
	else if (strcmp(command, "operators") == 0)
		call_each_operator();
	else if (strcmp(command, "throw") == 0)
		catch_failures();
	else if (strcmp(command, "threads") == 0)
		start_threads();
	else if (strcmp(command, "strings") == 0)
		copy_strings();
	else if (strcmp(command, "fork") == 0)
		fork_child();
	else
		while (strcmp(command, "rush") == 0)
			free(malloc(24));
}

int main()
{
	truth_init();
	call_each_function();
	truth_serve(nullptr, obey);
}
