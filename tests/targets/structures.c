/* Structures for `plumber graph` to print. Each hangs from a global, or is lost. */
#include "tests/targets/truth.h"

enum {
	LONG_LIST = 1000,
	FAN_OUT = 1000000,
	DIAMONDS = 60,
	ZIGZAG = 50000
};

struct node {
	char *name;
	struct node *next;
};

struct pair {
	char *left;
	struct node *right;
};

struct item {
	long id;
	struct item *prev, *next;
};

struct queue {
	struct item *head, *tail;
};

struct tree {
	int key;
	struct tree *left, *right;
};

struct link {
	struct link *next, *prev;
};

struct task {
	long id;
	long more[4];
	struct link siblings;
};

struct record {
	enum {
		IDLE,
		BUSY
	} mood;
	bool done;
	double ratio;
	char tag[8];
	const char *literal;
	int counts[40];
	char *inside;
	struct node *stale;
	struct queue *global;
	void (*callback)(void);
};

struct pair *example;
struct node *three, *long_list, *ring, *lasso, *hostile, *huge_list;
struct queue doubly, long_queue;
struct tree *tree, *diamonds, *zigzag;
struct link tasks = { &tasks, &tasks };
struct record *record;
struct node *buckets[1000], **fan;
long secret_number = 31337;

static void *make(size_t size)
{
	return truth_clear(malloc(size));
}

static char *make_text(const char *text)
{
	return memcpy(make(strlen(text) + 1), text, strlen(text));
}

static struct node *make_node(char *name, struct node *next)
{
	struct node *node = make(sizeof(*node));

	node->name = name;
	node->next = next;
	return node;
}

static struct tree *make_tree(int key, struct tree *left, struct tree *right)
{
	struct tree *made = make(sizeof(*made));

	made->key = key;
	made->left = left;
	made->right = right;
	return made;
}

static struct pair *make_example(const char *name, const char *state)
{
	struct pair *pair = truth_alloc(name, sizeof(*pair), state);

	pair->left = make_text("Ki");
	pair->right = make_node(pair->left, NULL);
	pair->right->next = make_node(make_text("Ho"), pair->right);
	return pair;
}

/* Its last leads to the element `loop_at`, if there is one. */
static struct node *make_list(long length, long loop_at)
{
	struct node *last = make_node(NULL, NULL), *first = last;

	for (long i = length - 2; i >= 0; i--) {
		first = make_node(NULL, first);
		if (i == loop_at)
			last->next = first;
	}
	return first;
}

static void fill_queue(struct queue *queue, long length)
{
	for (long id = 1; id <= length; id++) {
		struct item *item = make(sizeof(*item));

		*item = (struct item){ id, queue->tail, NULL };
		*(queue->tail ? &queue->tail->next : &queue->head) = item;
		queue->tail = item;
	}
}

static void add_task(long id)
{
	struct task *task = make(sizeof(*task));

	task->id = id;
	task->siblings = (struct link){ &tasks, tasks.prev };
	tasks.prev = tasks.prev->next = &task->siblings;
}

NOINLINE static void on_done(void)
{
	truth_fact("done", 1);
}

static void make_record(void)
{
	record = truth_alloc("record", sizeof(*record), TRUTH_REACHED);
	record->mood = BUSY;
	record->done = true;
	record->ratio = 0.25;
	memcpy(record->tag, "hunter2", 8);
	record->literal = "a literal";
	record->counts[0] = 424242;
	record->counts[39] = -1;
	record->inside = make_text("a password") + 2;
	record->global = &doubly;
	record->callback = on_done;
	record->stale = truth_alloc("freed", 200, TRUTH_FREE);
	record->stale->next = three;
	make_node(NULL, NULL)->name = (char *)record; /* so that it does not merge with the top */
}

static void set_up(void)
{
	example = make_example("example", TRUTH_REACHED);
	make_example("lost", TRUTH_LEAKED);
	three = make_node(make_text("one"),
			  make_node(make_text("two"), make_node(make_text("three"), NULL)));
	((struct node *)truth_alloc("lost_holder", sizeof(*three), TRUTH_LEAKED))->next = three;
	long_list = make_list(LONG_LIST, -1);
	ring = make_list(4, 0);
	lasso = make_list(LONG_LIST, LONG_LIST / 2);
	hostile = make_node(make_text("\033[2J\"]; n1 -> evil [x=\"\\N &lt; <b>\xff\n\\"), NULL);
	fill_queue(&doubly, 4);
	fill_queue(&long_queue, LONG_LIST);
	tree = make_tree(4, make_tree(2, make_tree(1, NULL, NULL), make_tree(3, NULL, NULL)),
			 make_tree(6, make_tree(5, NULL, NULL), make_tree(7, NULL, NULL)));
	for (int i = 0; i < DIAMONDS; i++)
		diamonds = make_tree(i, diamonds, diamonds);
	for (long id = 1; id <= 3; id++)
		add_task(id);
	buckets[500] = make_node(NULL, NULL);
	make_record();
	free(record->stale);
}

static void obey(const char *command)
{
	if (strcmp(command, "fan") == 0) {
		fan = (struct node **)make(FAN_OUT * sizeof(void *));
		for (long i = 0; i < FAN_OUT; i++)
			fan[i] = make_node(NULL, NULL);
	} else if (strcmp(command, "zigzag") == 0) {
		for (int i = 0; i < ZIGZAG; i++)
			zigzag = make_tree(i, i % 2 ? zigzag : NULL, i % 2 ? NULL : zigzag);
	} else if (strcmp(command, "change") == 0) {
		struct node *last = three->next->next;

		truth_block("dead", last->name, TRUTH_FREE);
		last->next = truth_alloc("new", sizeof(*last), TRUTH_REACHED);
		free(last->name);
	} else if (strcmp(command, "overrun") == 0) {
		memset(example->left, 'A', malloc_usable_size(example->left) + sizeof(size_t));
	} else {
		huge_list = make_list(strtol(command, NULL, 10), -1);
	}
}

int main(void)
{
	truth_serve(set_up, obey);
}
