/* A library to preload into a daemon, which then loses a note of every vector that it writes. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* As large as the pool that nginx makes for each connection, so that the two share addresses. */
#define NOTE_SIZE 512

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
ssize_t writev(int fd, const struct iovec *vector, int count)
{
	char *note = calloc(1, NOTE_SIZE); /* SITE note */

	if (note)
		snprintf(note, NOTE_SIZE, "%d pieces for descriptor %d", count, fd);
	return syscall(SYS_writev, fd, vector, count); /* NOLINT(clang-analyzer-unix.Malloc) */
}
