/* Services written in C++, run as `TARGET SCENARIO`. They are built with -O2. */
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <sys/mman.h>

#include "tests/targets/truth.h"

namespace shop
{

struct Receipt;

struct Customer {
	std::vector<std::shared_ptr<Receipt>> receipts;
	long points = 0;
};

struct Receipt {
	std::shared_ptr<Customer> customer;
	std::string text = std::string(100, 'x');
};

struct Payment {
	virtual ~Payment() = default;
};

struct CardPayment : Payment {
	long digits[4] = {};
};

struct Label {
	long number = 7;
	std::string text = "short";
	long style[4] = {}; /* or it shares a size class and a shape with the leaves of a map */
};

struct Basket {
	std::vector<long> items = std::vector<long>(9, 1);
};

std::unordered_map<long, long> visits;
std::vector<std::unique_ptr<Payment>> payments;
std::vector<char> large_buffer;
std::map<long, long> prices;
std::list<long> queue;
std::vector<std::unique_ptr<Label>> labels;
std::vector<std::unique_ptr<Basket>> baskets;

} // namespace shop

using namespace shop;

static NOINLINE void cycles()
{
	for (int i = 0; i < 2000; i++) {
		auto customer = std::make_shared<Customer>();
		auto receipt = std::make_shared<Receipt>();

		receipt->customer = customer;
		customer->receipts.push_back(receipt);
	}
}

/* The buffer is larger than the part of the map that a quick look can visit. */
static NOINLINE void growing_map()
{
	large_buffer.assign(8 << 20, 1);
	for (long i = 0; i < 1000000; i++)
		visits[i * 7919] = i;
}

static NOINLINE void containers()
{
	payments.reserve(1000);
	labels.reserve(1000);
	baskets.reserve(1000);
	visits.reserve(1000);
	for (long i = 0; i < 1000; i++) {
		payments.push_back(std::make_unique<CardPayment>());
		labels.push_back(std::make_unique<Label>());
		baskets.push_back(std::make_unique<Basket>());
		prices[i] = visits[i] = i;
		queue.push_back(i);
	}
}

/* As if the nodes' memory had last held pointers into a heap that starts at a multiple of 4 GiB. */
static NOINLINE void stale_padding()
{
	const uint32_t high_half = 0x500;
	void *const heap = truth_reveal(~(uintptr_t{ high_half } << 32));

	REQUIRE(mmap(heap, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
		heap);
	containers();
	for (auto node = prices.begin(); node != prices.end(); ++node)
		memcpy(&node._M_node->_M_color + 1, &high_half, sizeof(high_half));
}

/* More blocks than plumber ever probes for a class, each with its own pointer into the program. */
static NOINLINE void ring_of_keys()
{
	struct Node {
		const long *key;
		Node *next;
	};
	static const long keys[70000] = { 1 };
	Node *const last = new Node{ keys, nullptr };

	last->next = last;
	for (const long &key : keys)
		last->next = new Node{ &key, last->next };
	cycles();
}

int main(int /*argc*/, char **argv)
{
	truth_init();
	REQUIRE(argv[1]);
	if (strcmp(argv[1], "cycles") == 0)
		cycles();
	else if (strcmp(argv[1], "ring-of-keys") == 0)
		ring_of_keys();
	else if (strcmp(argv[1], "growing-map") == 0)
		growing_map();
	else if (strcmp(argv[1], "stale-padding") == 0)
		stale_padding();
	else
		containers();
	truth_scrub();
	truth_serve(nullptr, nullptr);
}
