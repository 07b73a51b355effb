/* A library with a thread-local variable, for owners.c. */

void library_remember(void *block);

static __thread void *volatile library_cache;

void library_remember(void *block)
{
	library_cache = block;
}
