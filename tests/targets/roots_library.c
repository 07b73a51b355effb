/* A library that offers one slot in each kind of memory that it has. */
#include <stddef.h>

void **library_data(void);
void **library_bss(void);
void **library_tls(void);

void **library_data(void)
{
	static void *slot = &slot;

	return &slot;
}

/* Far enough in to lie beyond the file's last page, in a mapping with no name. */
void **library_bss(void)
{
	static void *slots[8192];

	return &slots[8191];
}

void **library_tls(void)
{
	static __thread void *slot;

	return &slot;
}
