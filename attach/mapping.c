#include "attach/mapping.h"

const struct mapping *mappings_find(const mapping_vec *mappings, uint64_t address)
{
	const size_t upto = vec_count_upto(mappings, address);

	if (!upto || address >= mappings->items[upto - 1].range.end)
		return NULL;
	return &mappings->items[upto - 1];
}

bool mappings_anonymous_over(const mapping_vec *mappings, struct range range)
{
	for (uint64_t at = range.start; at < range.end;) {
		const struct mapping *mapping = mappings_find(mappings, at);

		if (!mapping || !mapping_is_anonymous(mapping))
			return false;
		at = mapping->range.end;
	}
	return !range_empty(range);
}

void mappings_free(mapping_vec *mappings)
{
	vec_for_each(mapping, mappings)
		free(mapping->path);
	vec_free(mappings);
}
