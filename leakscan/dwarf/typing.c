#include "leakscan/dwarf/typing.h"

struct plumber_error *typing_get(struct plumber_scan *scan, uint64_t block_limit,
				 struct typing **out)
{
	*out = scan->typing;
	return NULL;
}

void typing_free(struct typing *typing)
{
}

const char *typing_name(const struct typing *typing, uint32_t cell)
{
	return NULL;
}

bool typing_next(const struct typing *typing, size_t *position, uint32_t *cell)
{
	return false;
}

size_t typing_fits(struct typing *typing, uint64_t size, uint64_t layout, const char **names,
		   size_t limit)
{
	return 0;
}

char *typing_expression(struct typing *typing, const uint64_t *words, size_t count)
{
	return NULL;
}
