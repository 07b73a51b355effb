/* A target that builds for any libc and word size, for the processes that plumber refuses. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

static void *volatile last;

int main(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	for (size_t size = 1; size < 1000; size++)
		last = malloc(size);
	do {
		puts("ready");
	} while (fflush(stdout) == 0 && getchar() != EOF);
	return 0;
}
