/* A program with no C library, and so no malloc. It says "ready", and ends with its input. */
#include <linux/prctl.h>
#include <sys/syscall.h>

static long call(long number, long first, long second, long third)
{
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third)
			 : "rcx", "r11", "memory");
	return number;
}

void _start(void); /* NOLINT(*-reserved-identifier,cert-dcl*) */

void _start(void) /* NOLINT(*-reserved-identifier,cert-dcl*) */
{
	char byte;

	call(SYS_prctl, PR_SET_PTRACER, -1, 0);
	call(SYS_write, 1, (long)"ready\n", 6);
	while (call(SYS_read, 0, (long)&byte, 1) != 0)
		;
	call(SYS_exit, 0, 0, 0);
}
