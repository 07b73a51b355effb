/* Blocks with a field of every kind, and memory with a word of every kind. */
#include <wchar.h>

#include "tests/targets/scenario.h"

#define CHAIN_LENGTH 150000
#define KEEP_OUT_OF_CORES 16 /* MADV_DONTDUMP, which glibc 2.12 lacks */
#define STATE(name, address) truth_fact(name, (long)(address))

typedef uint16_t char16_t; /* glibc 2.12 has no uchar.h */

enum colour {
	RED = -1,
	GREEN,
	BLUE
};
enum access {
	READ = 1,
	WRITE = 2,
	EXECUTE = 4
};

struct point {
	short x, y;
};

struct order {
	struct order *next;
	int balance;
	unsigned char grade;
	bool paid;
	char initial;
	uint64_t serial;
	float weight;
	double price;
	long double tax;
	enum colour colour, odd_colour;
	enum access access;
	unsigned low : 3;
	int middle : 11;
	unsigned long high : 40;
	char code[12];
	const char *note, *nothing;
	wchar_t wide[6];
	const char16_t *narrower;
	struct point stops[2];
	int counts[16];
	union {
		int32_t whole;
		uint16_t half;
	};
	void (*callback)(void);
	uint8_t digest[8];
};

struct packet {
	struct packet *next;
	int length;
	short samples[];
};

struct link {
	struct link *next;
	long number, spare[3];
};

struct order *orders;
struct packet *packet;
struct link *chain;
long *table;
struct point origin = { 3, -4 };
void *row[5], *large;

static uint64_t *words;

static NOINLINE void on_order(void)
{
	truth_fact("called", 1);
}

static struct order *new_order(const char *name, const char *state)
{
	struct order *order = truth_alloc(name, sizeof(*order), state);

	order->balance = -42, order->grade = 200, order->paid = true, order->initial = 'q';
	order->serial = UINT64_MAX, order->weight = 0.1F, order->price = 1234.5678901;
	order->tax = 2.5L, order->colour = RED, order->odd_colour = (enum colour)7;
	order->access = READ | EXECUTE, order->low = 5, order->middle = -300;
	order->high = 0xfedcba9876, order->note = "h\xc3\xa9\x1b[2J\"\xff\n";
	strcpy(order->code, "ab");
	memcpy(order->wide, L"wide", sizeof(L"wide"));
	order->narrower = u"\u65e5\U0001f6b0";
	order->stops[1] = (struct point){ 7, -8 }, order->counts[0] = 1, order->counts[15] = 2;
	order->whole = 0x10002, order->callback = on_order;
	memcpy(order->digest, "\x01\x80\x03\x04\x05\x06\x07\xf8", sizeof(order->digest));
	return order;
}

static void typed(void)
{
	orders = new_order("order", TRUTH_REACHED);
	orders->next = new_order("next", TRUTH_REACHED);
	new_order("lost", TRUTH_LEAKED)->next = orders;
	packet = truth_alloc("packet", sizeof(*packet) + 6 * sizeof(short), TRUTH_REACHED);
	for (int i = 0; i < 6; i++)
		packet->samples[i] = (short)(10 + i);
	table = truth_alloc("table", 1000 * sizeof(long), TRUTH_REACHED);
	for (long i = 0; i < 1000; i++)
		table[i] = i + 1;
	STATE("price", &orders->price);
}

static void long_chain(void)
{
	for (long i = 0; i < CHAIN_LENGTH; i++) {
		struct link *link = truth_clear(malloc(sizeof(*link)));

		link->next = chain;
		link->number = i;
		chain = i ? link : truth_block("last", link, TRUTH_REACHED);
	}
}

static void neighbours(void)
{
	void *freed = truth_alloc("freed", 2 * SMALL, TRUTH_FREE);

	for (size_t i = 0; i < COUNT_OF(row); i++)
		row[i] = truth_alloc("row", 5 * SMALL, TRUTH_REACHED);
	large = truth_alloc("large", MMAPPED, TRUTH_REACHED);
	free(freed);
}

static NOINLINE uint64_t return_address(void)
{
	return (uint64_t)__builtin_return_address(0);
}

/* Pages: one of words, a hole, 64 untouched ones, and one of numbers. */
static void pattern(void)
{
	char *pages = map_anonymous(67 * PAGE, MAP_PRIVATE);
	char *text = truth_alloc("text", SMALL, TRUTH_REACHED);
	uint64_t *word = words = (uint64_t *)pages;

	memcpy(text, "a secret on the heap", sizeof("a secret on the heap"));
	large = truth_alloc("large", MMAPPED, TRUTH_REACHED);
	*word++ = (uint64_t)text;
	*word++ = (uint64_t)large + 100 * KIB;
	*word++ = (uint64_t)&origin.y;
	*word++ = (uint64_t)on_order;
	*word++ = return_address(), truth_fact("line", __LINE__);
	*word++ = (uint64_t)__builtin_frame_address(0);
	*word++ = (uint64_t)L"wide and far";
	*word++ = 12345;
	word += 4;
	for (int i = 0; i < 3; i++)
		*word++ = 0xdeadbeefdeadbeef;
	memcpy(word, "tab\t\"caf\xc3\xa9\"\0second", 19), word += 3;
	memcpy(word, u"sixteen", 16), word += 2;
	memcpy(word, U"thirty2", 32), word += 4;
	memcpy(word, "AAAAAAAAAAAAAAAA", 16), word += 2;
	*word++ =
		(uint64_t)large + (0x41 - (uint64_t)large) % 0x100; /* it starts with one more A */
	memcpy(word, "\x1b[2J\x1b[1m", 8), word++;
	STATE("y", &origin.y);
	STATE("words", words);
	STATE("words_end", word);
	for (size_t i = 0; i < PAGE / sizeof(*word); i++)
		((uint64_t *)(pages + 66 * PAGE))[i] = i + 1;
	REQUIRE(munmap(pages + PAGE, PAGE) == 0);
	stay_here();
}

static void obey(const char *command)
{
	if (strcmp(command, "hide") == 0) {
		REQUIRE(madvise((char *)words + 66 * PAGE, PAGE, KEEP_OUT_OF_CORES) == 0);
		return;
	}
	REQUIRE(strcmp(command, "change") == 0);
	words[7] = words[0];
	words[0] = 0;
	words[2] = (uint64_t)large;
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "typed", typed },
		{ "long-chain", long_chain },
		{ "neighbours", neighbours },
		{ "pattern", pattern },
	};

	(void)argc;
	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
