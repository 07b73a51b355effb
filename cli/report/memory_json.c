#include "cli/report/memory.h"

json_t *json_memory(const struct account *account)
{
	static const char *const names[PART_COUNT] = {
		[PART_LEAKED] = "leaked",	[PART_MAYBE_LEAKED] = "maybe_leaked",
		[PART_REACHED] = "reached",	[PART_FREE_RESIDENT] = "free_resident",
		[PART_ALLOCATOR] = "allocator", [PART_STACKS] = "stacks",
		[PART_ANONYMOUS] = "anonymous", [PART_SHARED] = "shared",
		[PART_FILES] = "files",
	};
	json_t *object = json_pack("{so}", "rss", json_count(account->rss));

	for (size_t part = 0; part < PART_COUNT; part++)
		object = json_with(object, names[part], json_count(account->parts[part]));
	return object;
}
