/* One block for each way in which C++'s types, and libstdc++'s, lead into the heap. */
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/targets/truth.h"

namespace shop
{
struct Tag {
	long code[5];
};

struct Labelled {
	Tag *tag = nullptr;
};

struct Item : Labelled {
	long price = 0;
};

struct Shape {
	virtual ~Shape() = default;
};

struct Circle : Shape {
	Tag *tag = nullptr;
};

struct Store {
	struct Shelf {
		std::unique_ptr<Item> item;
	};

	static Shelf *shelf;

	std::vector<Item> stock;
	std::list<Item> queue;
	std::map<int, Item> by_number;
	std::unordered_map<int, Item> by_hash;
	std::shared_ptr<Item> shared;
	std::string motto;
};

Store::Shelf *Store::shelf;
Store *store;
Shape *shape;
void *anything;
} // namespace shop

template <typename T> static T *announce(const char *name, T *block)
{
	truth_block(name, block, TRUTH_REACHED);
	return block;
}

static shop::Tag *new_tag(const char *name)
{
	return announce(name, new shop::Tag());
}

static void set_up()
{
	using namespace shop;

	store = announce("store", new Store);
	store->stock.resize(7);
	announce("stock", store->stock.data())[5].tag = new_tag("in_vector");
	store->queue.resize(3);
	std::next(store->queue.begin())->tag = new_tag("in_list");
	for (int i = 0; i < 20; i++)
		store->by_number[i].price = store->by_hash[i].price = i;
	store->by_number[13].tag = new_tag("in_map");
	store->by_hash[13].tag = new_tag("in_hash");
	store->shared = std::make_shared<Item>();
	store->shared->tag = new_tag("in_shared");
	store->motto.assign(100, 'x');
	announce("motto", store->motto.data());

	Store::shelf = announce("shelf", new Store::Shelf);
	Store::shelf->item.reset(announce("item", new Item));
	Store::shelf->item->tag = new_tag("in_unique");

	Circle *circle = announce("circle", new Circle);
	circle->tag = new_tag("in_circle");
	shape = circle;
	anything = circle = announce("behind_void", new Circle);
	circle->tag = new_tag("in_void");
}

int main()
{
	truth_serve(set_up, nullptr);
}
