#include "cli/shell/interrupt.h"

#include <errno.h>
#include <signal.h>

static volatile sig_atomic_t pending;

static void take_note(int number)
{
	pending = true;
}

void interrupt_catch(void)
{
	/* No SA_RESTART, so that a write which waits for its reader ends too. */
	sigaction(SIGINT, &(struct sigaction){ .sa_handler = take_note }, NULL);
}

bool interrupted(void)
{
	return pending;
}

void interrupt_forget(void)
{
	pending = false;
}

static ssize_t pass(void *cookie, const char *bytes, size_t size)
{
	struct valve *valve = cookie;
	size_t done = 0;

	while (done < size && !pending && !valve->errnum) {
		const ssize_t written = write(valve->fd, bytes + done, size - done);

		if (written >= 0)
			done += (size_t)written;
		else if (errno != EINTR)
			valve->errnum = errno;
	}
	return (ssize_t)done;
}

FILE *valve_open(struct valve *valve)
{
	return fopencookie(valve, "w", (cookie_io_functions_t){ .write = pass });
}
