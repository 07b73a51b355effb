/* For refs, top, shared and why. Each fact is the address of a word or an object, or a number. */
#include "tests/targets/scenario.h"

#define BIG (100 * KIB)
#define NEAR_END 90000
#define MIDWAY 20000
#define FAN 50
#define CHAIN 40
#define NODES 200000
#define GOALS 6

/* A name that a terminal would obey. */
void *volatile hostile __asm__("\"evil\033[2J\"");
void *volatile pair[2], *volatile outer, *volatile far[2], *volatile fan[FAN], *volatile chain;
void *volatile stale[3], *volatile left, *volatile right;
long counters[8], lonely[8];
static const char motto[] = "read only";
static __thread void *volatile mine;
static hidden_ptr handed[3];

static void note(const char *name, const volatile void *address)
{
	truth_fact(name, (long)address);
}

static void point(const char *name, void *volatile *word, void *at)
{
	*word = at;
	note(name, word);
}

static void **reached(const char *name, size_t size)
{
	return truth_alloc(name, size, TRUTH_REACHED);
}

static void hold_in_frame(void)
{
	void *volatile local;

	point("in_frame", &local, truth_reveal(handed[0]));
	truth_park();
}

static void hold_in_register(void)
{
	truth_fact("register_tid", thread_id());
	truth_scrub();
	__asm__ volatile("mov %[hidden], %%r12\n\t"
			 "not %%r12\n\t"
			 "movl $1, %[parked]\n"
			 "1:\tmov %[pause], %%eax\n\t"
			 "syscall\n\t"
			 "jmp 1b"
			 : [parked] "=m"(truth_parked)
			 : [hidden] "m"(handed[1]), [pause] "i"(SYS_pause)
			 : "rax", "rcx", "r11", "r12", "memory");
}

/* Deeper than any scrubbing goes. */
static NOINLINE void leave_in_dead_stack(void *block)
{
	void *volatile frame[2 * TRUTH_SCRUB_BYTES / sizeof(void *)];

	point("in_dead_stack", &frame[0], block);
}

static NOINLINE void weave(void)
{
	void **object = reached("object", SMALL), **middle = reached("middle", SMALL);
	void **lost = alloc_lost(SMALL), **freed = truth_clear(malloc(SMALL));
	char *big = (char *)reached("big", BIG);
	void *popular = reached("popular", LARGE);

	point("in_global", &pair[1], object + 1);
	point("in_hostile", &hostile, object);
	point("in_tls", &mine, object);
	point("in_middle", &middle[2], object);
	point("in_lost", &lost[3], object);
	point("in_outer", &outer, middle);
	point("in_object", &object[4], middle);
	point("to_counters", &object[5], &counters[3]);
	point("far_midway", &far[0], big + MIDWAY);
	point("far_near_end", &far[1], big + NEAR_END);
	keep(big);
	for (size_t i = 0; i < FAN; i++)
		fan[i] = popular;
	for (size_t i = 0; i < CHAIN; i++) {
		void **link = reached(i ? "link" : "tail", SMALL);

		link[0] = chain;
		chain = link;
	}
	truth_alloc("biggest", MMAPPED, TRUTH_LEAKED);
	note("counters", counters);
	freed[4] = object;
	free(freed);
	leave_in_dead_stack(object);
	handed[0] = truth_hide(object);
	handed[1] = truth_hide(big + MIDWAY + 8);
}

static void web(void)
{
	weave();
	truth_start_thread(hold_in_frame);
	truth_start_thread(hold_in_register);
}

/* So far from all else that no scan would keep the word unasked. */
static void unmapped(void)
{
	char *pages =
		mmap((void *)0x200000000000, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(pages != MAP_FAILED && munmap(pages, PAGE) == 0);
	note("pages", pages);
	point("to_pages", &outer, pages + 24);
	alloc_kept(SMALL);
}

static void overrun(void)
{
	void **first = alloc_kept(SMALL);

	alloc_kept(SMALL);
	point("in_outer", &outer, reached("object", SMALL));
	memset(first + 1, 'A', malloc_usable_size(first));
}

static void freed(void)
{
	void **owner = alloc_kept(200), **spent = alloc_kept(200), **lost = alloc_lost(SMALL);
	void *victim = malloc(SMALL), *others[8];

	for (size_t i = 0; i < COUNT_OF(others); i++)
		spent[i + 1] = others[i] = malloc(SMALL);
	point("culprit", &owner[6], victim);
	point("in_lost", &lost[1], victim);
	note("victim", victim);
	note("spent", spent);
	for (size_t i = 0; i < COUNT_OF(others); i++)
		free(others[i]);
	free(victim);
}

/* Each block loses its identity in one of glibc's ways. */
static void merged(void)
{
	void *before = malloc(LARGE), *inner = malloc(LARGE), *split = malloc(LARGE);
	void **reused = alloc_kept(SMALL), *last[] = { malloc(LARGE), malloc(LARGE) };
	void *mapped = malloc(MMAPPED);

	point("to_merged", &stale[0], inner);
	point("to_top", &stale[1], last[1]);
	point("to_mapped", &stale[2], mapped);
	/* As malloc leaves its links in a block that it hands out again. */
	point("old_link", &reused[1], (char *)split - 2 * sizeof(size_t));
	free(before);
	free(inner);
	free(split);
	free(last[1]);
	free(last[0]);
	free(mapped);
}

/* All end as a mapped block's address does. The first is the head of a va_list. */
static void hold_lookalikes(void)
{
	void *mapped = truth_reveal(handed[0]);
	const uintptr_t words[] = { 0x3000000010, 0x10010, 0x600000000010, (uintptr_t)mapped };

	note("mapped", mapped);
	free(mapped);
	__asm__ volatile("movdqu (%[words]), %%xmm1\n\t"
			 "movdqu 16(%[words]), %%xmm2\n\t"
			 "movl $1, %[parked]\n"
			 "1:\tmov %[pause], %%eax\n\t"
			 "syscall\n\t"
			 "jmp 1b"
			 : [parked] "=m"(truth_parked)
			 : [words] "r"(words), [pause] "i"(SYS_pause)
			 : "rax", "rcx", "r11", "xmm1", "xmm2", "memory");
}

static void lookalikes(void)
{
	alloc_kept(SMALL);
	/* A thread's own arena could have room for it. */
	handed[0] = truth_hide(malloc(MMAPPED));
	truth_start_thread(hold_lookalikes);
}

/* Its pointer is where glibc's rounding could be. */
struct timer {
	long due;
	struct {
		long period;
		void *volatile subject;
	} alarm;
} *volatile timer;
struct {
	void *volatile watched[2];
} watcher;
union {
	long number;
	void *volatile pointer;
} either;

static void declared(void)
{
	void *victim = malloc(SMALL);

	timer = truth_clear(malloc(sizeof(*timer)));
	point("member", &timer->alarm.subject, victim);
	point("element", &watcher.watched[1], victim);
	point("in_union", &either.pointer, victim);
	note("victim", victim);
	free(victim);
}

static void first_worker(void)
{
	long on_stack[4] = { 0 };
	const void *volatile held[] = { truth_reveal(handed[0]),
					truth_reveal(handed[1]),
					&counters[1],
					lonely,
					motto,
					stdout,
					(void *)first_worker };

	truth_fact("first", thread_id());
	note("first_holds", held);
	note("on_stack", on_stack);
	handed[2] = truth_hide(on_stack);
	truth_park();
}

static void second_worker(void)
{
	const void *volatile held[] = { (char *)truth_reveal(handed[0]) + 8, &counters[2], motto,
					stdout, (void *)first_worker };

	truth_fact("second", thread_id());
	note("second_holds", held);
	truth_park();
}

static void third_worker(void)
{
	const void *volatile held[] = { truth_reveal(handed[0]), truth_reveal(handed[2]) };

	truth_fact("third", thread_id());
	note("third_holds", held);
	truth_park();
}

static NOINLINE void hand_out(void)
{
	handed[0] = truth_hide(reached("by_three", SMALL));
	handed[1] = truth_hide(reached("by_two", SMALL));
	note("counters", counters);
}

static void threads(void)
{
	hand_out();
	truth_start_thread(first_worker);
	truth_start_thread(second_worker);
	truth_start_thread(third_worker);
	truth_start_thread(hold_in_register);
}

static size_t successor(size_t node, size_t which)
{
	uint64_t mixed = (2 * node + which + 1) * 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9;
	return which ? (mixed >> 20) % NODES : (node + 1) % NODES;
}

static void state_distances(const char *root, size_t start)
{
	static uint16_t length[NODES];
	static uint32_t queue[NODES];
	size_t count = 1;

	memset(length, 0, sizeof(length));
	queue[0] = (uint32_t)start;
	length[start] = 1;
	for (size_t next = 0; next < count; next++) {
		for (size_t which = 0; which < 2; which++) {
			const size_t node = successor(queue[next], which);

			if (!length[node]) {
				length[node] = (uint16_t)(length[queue[next]] + 1);
				queue[count++] = (uint32_t)node;
			}
		}
	}
	for (size_t goal = 0; goal < GOALS; goal++)
		truth_say("fact %s%zu %d", root, goal, length[(goal + 1) * NODES / (GOALS + 1)]);
	/* Two small numbers side by side can pass for an address. */
	memset(length, 0, sizeof(length));
	memset(queue, 0, sizeof(queue));
}

static void random_graph(void)
{
	void ***nodes = map_anonymous(NODES * sizeof(*nodes), MAP_PRIVATE);

	for (size_t i = 0; i < NODES; i++)
		nodes[i] = truth_clear(malloc(24));
	for (size_t i = 0; i < 2 * (size_t)NODES; i++)
		nodes[i / 2][i % 2] = nodes[successor(i / 2, i % 2)];
	left = nodes[0];
	right = nodes[NODES / 2];
	state_distances("left", 0);
	state_distances("right", NODES / 2);
	for (size_t goal = 0; goal < GOALS; goal++)
		truth_say("fact goal%zu %ld", goal, (long)nodes[(goal + 1) * NODES / (GOALS + 1)]);
	munmap(nodes, NODES * sizeof(*nodes));
}

static void obey(const char *command)
{
	far[0] = NULL;
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "web", web },		{ "unmapped", unmapped },   { "overrun", overrun },
		{ "freed", freed },	{ "merged", merged },	    { "declared", declared },
		{ "threads", threads }, { "random", random_graph }, { "lookalikes", lookalikes },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
