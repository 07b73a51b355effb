/* Two builds of this differ in a name and a size, and so are loaded at one address in turn. */
#include <stdlib.h>

#ifndef NAME
#define NAME first_plugin
#define SIZE 1111
#endif

void *plugin_allocate(void);

static __attribute__((noinline)) void *NAME(void)
{
	void *volatile block = malloc(SIZE);

	return block;
}

void *plugin_allocate(void)
{
	void *volatile block = NAME();

	return block;
}
