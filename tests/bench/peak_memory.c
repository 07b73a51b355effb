/*
 * Runs a command, and prints its peak RSS in bytes on standard error. Python cannot ask for that
 * itself: the kernel would count the interpreter that the command was forked from.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	const pid_t child = argc > 1 ? fork() : -1;
	struct rusage usage;
	int status;

	if (child == 0) {
		execv(argv[1], argv + 1);
		_exit(EXIT_FAILURE);
	}
	if (child < 0 || wait4(child, &status, 0, &usage) != child)
		return EXIT_FAILURE;
	fprintf(stderr, "%ld\n", usage.ru_maxrss * 1024);
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
