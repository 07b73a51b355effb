/*
 * bare_read PID START END reads a range of a process through a small window, does nothing with
 * it, and prints the nanoseconds taken. This is the floor for a scan with one thread.
 */

#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "attach/base/basics.h"
#include "attach/base/clock.h"

int main(int argc, char **argv)
{
	static char window[256 * KIB];

	if (argc != 4)
		errx(2, "usage: bare_read PID START END");

	const pid_t pid = (pid_t)strtol(argv[1], NULL, 10);
	const uintptr_t end = strtoul(argv[3], NULL, 16);
	const uint64_t started = clock_now();

	for (uintptr_t at = strtoul(argv[2], NULL, 16); at < end; at += sizeof(window)) {
		const size_t size = min_u64(end - at, sizeof(window));
		const struct iovec local = { window, size };
		const struct iovec remote = { (void *)at, size };

		if (process_vm_readv(pid, &local, 1, &remote, 1, 0) != (ssize_t)size)
			err(1, "process_vm_readv");
	}
	printf("%" PRIu64 "\n", clock_now() - started);
	return 0;
}
