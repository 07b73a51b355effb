/* A chat server whose timer outlives the connection that it is for: see hang_up(). */
#include "demo.h"

struct connection {
	struct connection *next;
	int socket;
	unsigned long pings;
	char room[32];
};

struct timer {
	struct timer *next;
	void (*fire)(struct connection *connection);
	struct connection *connection;
};

static struct connection *connections;
static struct timer *timers;

static void send_ping(struct connection *connection)
{
	connection->pings++;
}

static void pick_up(int socket, const char *room)
{
	struct connection *connection = zeroed(sizeof(*connection));
	struct timer *timer = zeroed(sizeof(*timer));

	*connection = (struct connection){ .next = connections, .socket = socket };
	snprintf(connection->room, sizeof(connection->room), "%s", room);
	connections = connection;
	*timer = (struct timer){ timers, send_ping, connection };
	timers = timer;
}

static void hang_up(int socket)
{
	for (struct connection **link = &connections; *link; link = &(*link)->next) {
		struct connection *connection = *link;

		if (connection->socket == socket) {
			*link = connection->next;
			free(connection); /* The bug: its timer is still set. */
			return;
		}
	}
}

int main(void)
{
	pick_up(4, "boilers");
	pick_up(5, "drains and gutters");
	pick_up(6, "radiators");
	hang_up(5);
	for (unsigned tick = 1;; tick++) {
		for (const struct timer *timer = timers; timer; timer = timer->next)
			timer->fire(timer->connection);
		if (tick == 1)
			announce("chat: serving");
		sleep(1);
	}
}
