/* A small order service with one leak, in take_order(). It runs until it is told to end. */
#include "demo.h"

enum {
	BACKLOG = 5000,
	HISTORY = 1000,
	CARD_LIMIT_CENTS = 9900
};

struct order {
	bool (*pay)(const struct order *order);
	char *address;
	char customer[16];
	char item[16];
	unsigned long cents;
};

static struct order *history[HISTORY];
static size_t orders_shipped;

static bool pay_by_card(const struct order *order)
{
	return order->cents <= CARD_LIMIT_CENTS;
}

static bool pay_on_delivery(const struct order *order)
{
	return order->address != NULL;
}

static struct order *order_new(unsigned number)
{
	static const char *const customers[] = { "Corner Bakery", "Harbour Hotel", "Town Laundry" };
	static const char *const items[] = { "copper pipe", "ball valve", "pipe wrench", "plunger",
					     "tap washer" };
	struct order *order = zeroed(sizeof(*order));

	if (asprintf(&order->address, "%u Waterworks Road, Bath", number % 200 + 1) < 0)
		abort();
	snprintf(order->customer, sizeof(order->customer), "%s",
		 customers[number % COUNT(customers)]);
	snprintf(order->item, sizeof(order->item), "%s", items[number % COUNT(items)]);
	order->cents = number * 7919UL % 10000;
	order->pay = number % 4 ? pay_by_card : pay_on_delivery;
	return order;
}

static void order_free(struct order *order)
{
	if (order)
		free(order->address);
	free(order);
}

static void ship(struct order *order)
{
	struct order **oldest = &history[orders_shipped++ % HISTORY];

	order_free(*oldest);
	*oldest = order;
}

static void take_order(unsigned number)
{
	struct order *order = order_new(number);

	if (!order->pay(order))
		return; /* NOLINT(clang-analyzer-unix.Malloc): the bug. A declined order is lost. */
	ship(order);
}

int main(void)
{
	for (unsigned number = 1;; number++) {
		take_order(number);
		if (number == BACKLOG)
			announce("shop: taking orders");
		if (number >= BACKLOG)
			usleep(100 * 1000);
	}
}
