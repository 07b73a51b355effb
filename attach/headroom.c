#include "attach/headroom.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>

#include "attach/base/file.h"

struct hierarchy {
	const char *controllers; /* as /proc/self/cgroup lists them */
	const char *mount;
};

typedef void cgroup_fn(int dir, void *context);

struct cgroup_version {
	struct hierarchy hierarchy;
	const char *limits[2];
	const char *usage, *reclaimable;
};

static const struct cgroup_version versions[] = {
	{ { "::", "sys/fs/cgroup" },
	  { "memory.max", "memory.high" },
	  "memory.current",
	  "inactive_file " },
	{ { ":memory:", "sys/fs/cgroup/memory" },
	  { "memory.limit_in_bytes" },
	  "memory.usage_in_bytes",
	  "total_inactive_file " },
};

static uint64_t read_number(int dir, const char *name, uint64_t otherwise)
{
	AUTO_FREE char *text = name ? read_text(dir, name) : NULL;

	return text && isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : otherwise;
}

uint64_t memory_free_in(struct cgroup_memory cgroup)
{
	return cgroup.limit ? cgroup.limit - min_u64(cgroup.used, cgroup.limit) : UINT64_MAX;
}

struct memory_search {
	const struct cgroup_version *version;
	struct cgroup_memory tightest;
};

static void consider_memory(int dir, void *context)
{
	struct memory_search *search = context;
	const struct cgroup_version *version = search->version;
	const uint64_t limit = min_u64(read_number(dir, version->limits[0], UINT64_MAX),
				       read_number(dir, version->limits[1], UINT64_MAX));

	/* Version 1 spells "no limit" as a huge number. */
	if (limit >= ADDRESS_LIMIT)
		return;

	AUTO_FREE char *stat = read_text(dir, "memory.stat");
	struct cgroup_memory cgroup = { limit ?: 1, read_number(dir, version->usage, 0) };
	cgroup.used -= min_u64(cgroup.used, text_number(stat, version->reclaimable, 10));
	if (memory_free_in(cgroup) < memory_free_in(search->tightest))
		search->tightest = cgroup;
}

/* Any ancestor may be the one with the limit. In a container, only the topmost is mounted. */
static void visit_ancestors(int root, const char *memberships, const struct hierarchy *hierarchy,
			    cgroup_fn *visit, void *context)
{
	const char *member = strstr(memberships, hierarchy->controllers);
	char path[PATH_MAX];

	if (!member)
		return;
	member += strlen(hierarchy->controllers);
	/* It is outside our cgroup namespace, so no limit that we can see is its own. */
	if (starts_with(member, "/.."))
		return;
	snprintf(path, sizeof(path), "%s%.*s", hierarchy->mount, (int)strcspn(member, "\n"),
		 member);
	for (;;) {
		AUTO_CLOSE const int dir = openat(root, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

		visit(dir, context);
		if (strlen(path) <= strlen(hierarchy->mount))
			return;
		*strrchr(path, '/') = '\0';
	}
}

struct cgroup_memory cgroup_memory_under(int root, const char *memberships)
{
	struct memory_search search = { .version = versions };

	for (; memberships && search.version < versions + ARRAY_SIZE(versions); search.version++)
		visit_ancestors(root, memberships, &search.version->hierarchy, consider_memory,
				&search);
	return search.tightest;
}

static void consider_tasks(int dir, void *context)
{
	const uint64_t limit = read_number(dir, "pids.max", UINT64_MAX);
	uint64_t *spare = context;

	*spare = min_u64(*spare, limit - min_u64(limit, read_number(dir, "pids.current", 0)));
}

uint64_t cgroup_spare_tasks_under(int root, const char *memberships)
{
	static const struct hierarchy hierarchies[] = { { "::", "sys/fs/cgroup" },
							{ ":pids:", "sys/fs/cgroup/pids" } };
	uint64_t spare = UINT64_MAX;

	for (size_t i = 0; memberships && i < ARRAY_SIZE(hierarchies); i++)
		visit_ancestors(root, memberships, &hierarchies[i], consider_tasks, &spare);
	return spare;
}

uint64_t cgroup_spare_tasks(int process_dir)
{
	AUTO_CLOSE const int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *memberships = read_text(process_dir, "cgroup");

	return cgroup_spare_tasks_under(root, memberships);
}

struct cgroup_memory cgroup_memory_of(int process_dir)
{
	AUTO_CLOSE const int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *memberships = read_text(process_dir, "cgroup");

	return cgroup_memory_under(root, memberships);
}

uint64_t headroom_under(int root)
{
	AUTO_FREE char *host = read_text(root, "proc/meminfo");
	AUTO_FREE char *memberships = read_text(root, "proc/self/cgroup");
	/* Kernels before 3.14 give only the second. */
	const uint64_t kib =
		text_number(host, "MemAvailable:", 10) ?: text_number(host, "MemFree:", 10);

	return min_u64(host ? kib * KIB : UINT64_MAX,
		       memory_free_in(cgroup_memory_under(root, memberships)));
}

uint64_t headroom_bytes(void)
{
	AUTO_CLOSE const int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

	return headroom_under(root);
}

struct cgroup_memory host_memory(void)
{
	AUTO_FREE char *text = read_text(AT_FDCWD, "/proc/meminfo");
	const uint64_t total = text ? text_number(text, "MemTotal:", 10) * KIB : 0;
	const uint64_t available = text ? text_number(text, "MemAvailable:", 10) * KIB : 0;

	return (struct cgroup_memory){ total, total - min_u64(available, total) };
}
