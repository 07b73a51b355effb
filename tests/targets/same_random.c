/*
 * mimalloc picks its addresses itself, and one time in 16 starts an arena on a multiple of 4 GiB.
 * Linked into a target that has the same addresses in every run, this makes it pick the same too.
 */
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/personality.h>
#include <sys/syscall.h>

long syscall(long number, ...);

static long enter_kernel(long number, const long *arguments)
{
	register long r10 __asm__("r10") = arguments[3];
	register long r8 __asm__("r8") = arguments[4];
	register long r9 __asm__("r9") = arguments[5];

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10),
			   "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	if ((unsigned long)number < -4095UL)
		return number;
	errno = (int)-number;
	return -1;
}

static long fill(uint8_t *bytes, long count)
{
	static uint32_t drawn;

	for (long i = 0; i < count; i++)
		bytes[i] =
			(uint8_t)(__atomic_add_fetch(&drawn, 0x9e3779b9, __ATOMIC_RELAXED) >> 24);
	return count;
}

long syscall(long number, ...)
{
	long arguments[6];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		arguments[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_getrandom && (personality(0xffffffff) & ADDR_NO_RANDOMIZE))
		return fill((uint8_t *)arguments[0], /* NOLINT(performance-no-int-to-ptr) */
			    arguments[1]);
	return enter_kernel(number, arguments);
}
