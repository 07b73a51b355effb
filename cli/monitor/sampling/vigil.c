#include "cli/monitor/sampling/vigil.h"

#include <poll.h>
#include <sys/signalfd.h>

#include "attach/base/clock.h"

struct plumber_error *vigil_begin(struct vigil *vigil)
{
	static const int stops[] = { SIGTERM, SIGINT, SIGHUP };
	sigset_t mask;

	sigemptyset(&mask);
	for (size_t i = 0; i < ARRAY_SIZE(stops); i++) {
		struct sigaction action;

		/* One that nohup or a shell's & has set aside stays so. */
		if (sigaction(stops[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&mask, stops[i]);
	}
	vigil->signals = signalfd(-1, &mask, SFD_NONBLOCK | SFD_CLOEXEC);
	if (vigil->signals < 0)
		return error_new(ERROR_SYSTEM, "cannot wait for signals: %m; check ulimit -n");
	sigprocmask(SIG_BLOCK, &mask, &vigil->old_mask);
	return NULL;
}

void vigil_end(struct vigil *vigil)
{
	if (vigil->signals < 0)
		return;
	close(take_fd(&vigil->signals));
	sigprocmask(SIG_SETMASK, &vigil->old_mask, NULL);
}

bool vigil_stopped(struct vigil *vigil)
{
	struct signalfd_siginfo signal;

	while (read(vigil->signals, &signal, sizeof(signal)) == sizeof(signal))
		vigil->stop_signal = (int)signal.ssi_signo;
	return vigil->stop_signal;
}

bool vigil_wait(struct vigil *vigil, int fd, uint64_t deadline)
{
	struct pollfd watched[] = { { fd, POLLIN, 0 }, { vigil->signals, POLLIN, 0 } };

	while (!vigil_stopped(vigil)) {
		const uint64_t now = clock_now();
		const struct timespec patience = to_timespec(deadline > now ? deadline - now : 0);

		if (ppoll(watched, ARRAY_SIZE(watched), &patience, NULL) > 0 && watched[0].revents)
			return true;
		if (now >= deadline)
			break;
	}
	return false;
}
