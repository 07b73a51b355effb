/*
 * To 2.10 or so, tcmalloc starts up by making a MallocExtension that does nothing, and loses it on
 * installing the real one. That leak is none of the program's.
 */
#include "heapwalk/tcmalloc/tcmalloc.h"

#define CANDIDATE_LIMIT 1024

static bool is_its_vtable(const struct heap *heap, uint64_t vtable)
{
	static const char wanted[] = "15MallocExtension";
	char name[sizeof(wanted)];
	uint64_t type, name_address;

	return peek(heap, vtable - WORD, &type, sizeof(type)) &&
	       peek(heap, type + WORD, &name_address, sizeof(name_address)) &&
	       peek(heap, name_address, name, sizeof(name)) &&
	       memcmp(name, wanted, sizeof(name)) == 0;
}

struct plumber_error *extension_excuse(struct tcmalloc *tcmalloc, const struct slots *slots)
{
	struct map *rejected = &tcmalloc->other_vtables;

	if (slots->slab->stride != WORD || tcmalloc->extension_found)
		return NULL;
	for (uint32_t i = 0; i < slots->slab->slots && rejected->count < CANDIDATE_LIMIT; i++) {
		const uint64_t word = slots->first_words[i];

		if (!range_has(tcmalloc->module, word) || slots->kinds[i] != CELL_USED ||
		    map_get(rejected, word) != MAP_ABSENT)
			continue;
		tcmalloc->extension_found = is_its_vtable(tcmalloc->slabs.heap, word);
		if (tcmalloc->extension_found) {
			slots->kinds[i] = CELL_INTERNAL;
			break;
		}
		TRY(map_put(rejected, word, 0));
	}
	return NULL;
}
