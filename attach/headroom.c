#include "attach/headroom.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>

#include "attach/base/file.h"

struct cgroup_version {
	const char *controllers; /* as /proc/self/cgroup lists them */
	const char *mount;
	const char *limits[2];
	const char *usage, *reclaimable;
};

static const struct cgroup_version versions[] = {
	{ "::",
	  "sys/fs/cgroup",
	  { "memory.max", "memory.high" },
	  "memory.current",
	  "inactive_file " },
	{ ":memory:",
	  "sys/fs/cgroup/memory",
	  { "memory.limit_in_bytes" },
	  "memory.usage_in_bytes",
	  "total_inactive_file " },
};

static uint64_t read_number(int dir, const char *name, uint64_t otherwise)
{
	AUTO_FREE char *text = name ? read_text(dir, name) : NULL;

	return text && isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : otherwise;
}

static uint64_t free_in_cgroup(int root, const char *path, const struct cgroup_version *version)
{
	AUTO_CLOSE const int dir = openat(root, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	const uint64_t limit = min_u64(read_number(dir, version->limits[0], UINT64_MAX),
				       read_number(dir, version->limits[1], UINT64_MAX));

	/* Version 1 spells "no limit" as a huge number. */
	if (limit >= ADDRESS_LIMIT)
		return UINT64_MAX;

	AUTO_FREE char *stat = read_text(dir, "memory.stat");
	uint64_t used = read_number(dir, version->usage, 0);
	used -= min_u64(used, text_number(stat, version->reclaimable, 10));
	return limit - min_u64(used, limit);
}

/* Any ancestor may be the one with the limit. In a container, only the topmost is mounted. */
static uint64_t free_in_hierarchy(int root, const char *memberships,
				  const struct cgroup_version *version)
{
	const char *ours = strstr(memberships, version->controllers);
	uint64_t least = UINT64_MAX;
	char path[PATH_MAX];

	if (!ours)
		return least;
	ours += strlen(version->controllers);
	snprintf(path, sizeof(path), "%s%.*s", version->mount, (int)strcspn(ours, "\n"), ours);
	for (;;) {
		least = min_u64(least, free_in_cgroup(root, path, version));
		if (strlen(path) <= strlen(version->mount))
			return least;
		*strrchr(path, '/') = '\0';
	}
}

uint64_t headroom_under(int root)
{
	AUTO_FREE char *host = read_text(root, "proc/meminfo");
	AUTO_FREE char *memberships = read_text(root, "proc/self/cgroup");
	/* Kernels before 3.14 give only the second. */
	const uint64_t kib =
		text_number(host, "MemAvailable:", 10) ?: text_number(host, "MemFree:", 10);
	uint64_t least = host ? kib * KIB : UINT64_MAX;

	for (size_t i = 0; memberships && i < ARRAY_SIZE(versions); i++)
		least = min_u64(least, free_in_hierarchy(root, memberships, &versions[i]));
	return least;
}

uint64_t headroom_bytes(void)
{
	AUTO_CLOSE const int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

	return headroom_under(root);
}
