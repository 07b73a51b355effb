/* Services written in C, each with one kind of memory trouble. They are built with -O2. */
#include "tests/targets/scenario.h"

struct session {
	struct session *next;
	char *user;
	long expires, hits;
	struct session *peer;
};

struct timer {
	void (*fire)(struct timer *);
	long deadline[8];
};

struct reading {
	long value;
	const char *unit;
	long history[11];
};

struct session *sessions;
void **survivors;

static void *cleared(size_t size)
{
	return truth_clear(malloc(size));
}

/* Hides from the optimiser that the block is never used. */
static void lose(const void *block)
{
	__asm__ volatile("" : : "r"(block) : "memory");
}

static char *user_name(long number)
{
	char *name = cleared(20 + (size_t)(number % 5) * 16);

	sprintf(name, "s3cret-user-%ld", number);
	return name;
}

static struct session *session_new(long number)
{
	struct session *session = cleared(sizeof(*session));

	session->user = user_name(number);
	session->expires = number;
	return session;
}

/* Every fifth session is dropped without being listed. */
static NOINLINE void lost_sessions(void)
{
	for (long i = 0; i < 5000; i++) {
		struct session *session = session_new(i);

		if (i % 5) {
			session->next = sessions;
			sessions = session;
		}
		lose(session);
	}
}

static NOINLINE void expire_timer(struct timer *timer)
{
	timer->deadline[0] = 0;
}

static NOINLINE void three_bugs(void)
{
	const long each = has_option("million") ? 333334 : 3000;

	for (long i = 0; i < each; i++) {
		struct timer *timer = cleared(sizeof(*timer));
		struct reading *reading = cleared(sizeof(*reading));

		timer->fire = expire_timer;
		reading->unit = "kelvin";
		/* A stale word now and then must not make a fourth. */
		reading->history[3] = i % 100 ? 0 : (long)&sessions;
		lose(timer);
		lose(reading);
		lose(user_name(i));
	}
	truth_fact("each", each);
}

/* A ring with a tail, a long list, and two heads that share a block. */
static NOINLINE void structures(void)
{
	void **ring[3], **list = NULL, **shared = cleared(200);

	for (size_t turn = 0; turn < 3; turn++) {
		const size_t i = has_option("backwards") ? 2 - turn : turn;

		ring[i] = truth_alloc(i == 2 ? "ring-head" : "ring", 104 + 16 * i, TRUTH_LEAKED);
	}
	for (size_t i = 0; i < 3; i++)
		ring[i][0] = ring[(i + 1) % 3];
	ring[0][1] = truth_alloc("ring", 1000, TRUTH_LEAKED);

	for (size_t i = 0; i < 200000; i++) {
		void **node = cleared(24);

		node[1] = list;
		list = node;
	}
	lose(truth_block("list-head", list, TRUTH_LEAKED));

	for (size_t i = 0; i < 2; i++)
		((void **)truth_alloc("sharer", 56, TRUTH_LEAKED))[2] = shared;
}

static NOINLINE void fragmented(void)
{
	const size_t count = 60000;
	void **blocks = map_anonymous(count * sizeof(void *), MAP_PRIVATE);

	survivors = cleared(count / 100 * sizeof(void *));
	for (size_t i = 0; i < count; i++)
		blocks[i] = cleared(KIB);
	for (size_t i = 0; i < count; i++) {
		if (i % 100 == 99)
			survivors[i / 100] = blocks[i];
		else
			free(blocks[i]);
	}
	munmap(blocks, count * sizeof(void *));
}

static void *finish_at_once(void *unused)
{
	return NULL;
}

static NOINLINE void unjoined(void)
{
	pthread_t thread;

	for (int i = 0; i < 200; i++)
		REQUIRE(pthread_create(&thread, NULL, finish_at_once, NULL) == 0);
}

static NOINLINE void own_mappings(void)
{
	memset(map_anonymous(32 * MIB, MAP_PRIVATE), 1, 32 * MIB);
}

static NOINLINE void healthy(void)
{
	sessions = session_new(1);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "lost-sessions", lost_sessions },
		{ "three-bugs", three_bugs },
		{ "structures", structures },
		{ "fragmented", fragmented },
		{ "unjoined", unjoined },
		{ "own-mappings", own_mappings },
		{ "healthy", healthy },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), NULL);
}
