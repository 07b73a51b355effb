/* At each command it loses some orders, adds to a global list, and renews a cache of fixed size. */
#include "tests/targets/truth.h"

enum {
	ORDERS_PER_STEP = 50,
	SESSIONS_PER_STEP = 200,
	CACHED = 100,
};

struct session {
	struct session *next;
	char data[992];
};

struct session *sessions;
void *cache[CACHED];

static NOINLINE void step(const char *command)
{
	size_t lost = 0, kept = 0;

	(void)command;
	for (size_t i = 0; i < ORDERS_PER_STEP; i++)
		lost += malloc_usable_size(truth_clear(malloc(1496)));
	for (size_t i = 0; i < SESSIONS_PER_STEP; i++) {
		struct session *session = truth_clear(malloc(sizeof(*session)));

		session->next = sessions;
		sessions = session;
		kept += malloc_usable_size(session);
	}
	for (size_t i = 0; i < CACHED; i++) {
		free(cache[i]);
		cache[i] = truth_clear(malloc(520));
	}
	truth_fact("lost_per_step", (long)lost);
	truth_fact("kept_per_step", (long)kept);
}

static NOINLINE void set_up(void)
{
	step("");
}

int main(void)
{
	truth_init();
	truth_serve(set_up, step);
}
