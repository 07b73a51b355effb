/* Leaks whose words give a report something to say. */
#include "tests/targets/scenario.h"

enum {
	ALIKE = 5,
	INSIDE = 44
};

long report_global[4] = { 1 };

static char *volatile interior;

static void none(void)
{
	alloc_kept(SMALL);
}

static void annotated(void)
{
	void **words = truth_alloc("annotated", SMALL, TRUTH_LEAKED);

	words[0] = truth_alloc("child", 200, TRUTH_LEAKED);
	words[1] = alloc_kept(SMALL);
	words[2] = (char *)words[1] + INSIDE;
	words[3] = &report_global[2];
	words[4] = (void *)annotated;
	memcpy(&words[5], "hunter2!", sizeof(void *));

	for (int i = 0; i < ALIKE; i++)
		truth_alloc("alike", LARGE, TRUTH_LEAKED);
	interior = (char *)truth_alloc("doubtful", SMALL, TRUTH_MAYBE_LEAKED) + INSIDE;
	alloc_kept(SMALL);
}

static void every_byte(void)
{
	static const char escapes[] = "\033]0;title\a\033[2J\r\n\302\233"
				      "31m\"\\==== SUMMARY ====\n";
	unsigned char *bytes = truth_alloc("bytes", 256, TRUTH_LEAKED);

	for (int byte = 0; byte < 256; byte++)
		bytes[byte] = (unsigned char)byte;
	memcpy(alloc_lost(sizeof(escapes)), escapes, sizeof(escapes));
	*alloc_lost(SMALL) = report_global; /* its note names the executable */
}

static void undumpable(void)
{
	REQUIRE(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0);
}

/* A change of user cancels what truth_init() did, but truth_serve() does it again. */
static void as_nobody(void)
{
	enum {
		NOBODY = 65534
	};

	REQUIRE(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
	REQUIRE(prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0);
	annotated();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "none", none },
		{ "annotated", annotated },
		{ "every-byte", every_byte },
		{ "undumpable", undumpable },
		{ "as-nobody", as_nobody },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
