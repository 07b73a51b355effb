/* libstdc++'s strings and containers, for `plumber graph` to print. */
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/targets/truth.h"

struct Shape {
	virtual ~Shape() = default;
	int id = 7; /* NOLINT(misc-non-private-member-variables-in-classes) */
};

struct Circle : Shape {
	std::string name = "round";
};

struct Owner {
	std::shared_ptr<Circle> first, second, none;
	std::unique_ptr<Shape> only;
};

std::string brief, lengthy;
std::vector<int> numbers, nothing, many;
std::vector<std::string> words;
std::list<int> chain;
std::forward_list<int> forward;
std::map<std::string, int> ages;
std::set<int> sorted;
std::unordered_map<int, std::string> names;
Owner owner;

static void set_up()
{
	brief = "short";
	lengthy = "too long to lie in the string itself";
	numbers.reserve(10);
	numbers = { 1, 2, 3 };
	words = { "one", "two" };
	chain = { 4, 5, 6 };
	ages = { { "Bo", 2 }, { "Al", 1 } };
	names = { { 1, "one" } };
	for (int i = 0; i < 10000; i++) {
		many.push_back(i);
		sorted.insert(i * 7 % 10000);
		forward.push_front(i);
	}
	owner.first = owner.second = std::make_shared<Circle>();
	owner.only = std::make_unique<Circle>();
	truth_block("circle", owner.only.get(), TRUTH_REACHED);
}

int main()
{
	truth_serve(set_up, nullptr);
}
