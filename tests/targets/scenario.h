/*
 * A target made of scenarios, run as `TARGET SCENARIO [OPTION]...`. The options:
 *
 *	thread	  sets the scene in a second thread, and so in a second arena
 *	ballast	  adds enough heap for a hold to last some milliseconds
 */
#ifndef TESTS_TARGETS_SCENARIO_H
#define TESTS_TARGETS_SCENARIO_H

#include <sys/mman.h>
#include <sys/wait.h>

#include "tests/targets/truth.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define PAGE (4 * KIB)

/* Sizes to ask for, by where malloc puts them. */
#define SMALL ((size_t)72)
#define LARGE ((size_t)2000)
#define MMAPPED (300 * KIB)

struct scenario {
	const char *name;
	void (*set_up)(void);
};

static char *const *scenario_options;
static void (*scenario_obey)(const char *command);
static void *scenario_kept;

static inline bool has_option(const char *name)
{
	for (char *const *option = scenario_options; *option; option++)
		if (strcmp(*option, name) == 0)
			return true;
	return false;
}

/* Makes a block reached for good, at the cost of its first word. */
static inline void **keep(void *block)
{
	void **words = block;

	words[0] = scenario_kept;
	scenario_kept = words;
	return words;
}

static inline void **alloc_kept(size_t size)
{
	return keep(truth_alloc("kept", size, TRUTH_REACHED));
}

static inline void **alloc_lost(size_t size)
{
	return truth_alloc("lost", size, TRUTH_LEAKED);
}

static inline void *map_anonymous(size_t size, int sharing)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	REQUIRE(pages != MAP_FAILED);
	return pages;
}

/* Returns only in a forked child, which is then the process to scan. */
static inline void become_worker(void)
{
	const pid_t worker = fork();

	REQUIRE(worker >= 0);
	if (worker > 0) {
		waitpid(worker, NULL, 0);
		_exit(EXIT_FAILURE);
	}
	truth_init();
	truth_fact("pid", getpid());
}

static inline pid_t thread_id(void)
{
	return (pid_t)syscall(SYS_gettid);
}

/* Ends the set-up without returning from it, so that its frames stay alive. */
TRUTH_INLINE __attribute__((noreturn)) void stay_here(void)
{
	if (thread_id() != getpid())
		truth_park();
	truth_scrub();
	truth_serve(NULL, scenario_obey);
}

TRUTH_OUTLINE void add_ballast(void)
{
	for (size_t total = 0; total < 48 * MIB; total += KIB)
		keep(truth_clear(malloc(KIB)));
}

static inline __attribute__((noreturn)) void scenario_run(char *const *argv,
							  const struct scenario *scenarios,
							  size_t count, void (*obey)(const char *))
{
	size_t i = 0;

	REQUIRE(argv[1]);
	while (i < count && strcmp(scenarios[i].name, argv[1]) != 0)
		i++;
	REQUIRE(i < count);

	truth_init();
	scenario_options = argv + 2;
	scenario_obey = obey;
	if (has_option("ballast"))
		add_ballast();
	if (has_option("thread"))
		truth_start_thread(scenarios[i].set_up);
	else
		scenarios[i].set_up();
	truth_scrub();
	truth_serve(NULL, obey);
}

#endif
