#include "attach/headroom.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>

#include "tests/unit/unit.h"

struct file {
	const char *path, *text;
};

static void create(int root, const struct file *file)
{
	AUTO_FREE char *path = strdup(file->path);

	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdirat(root, path, 0700);
	}

	AUTO_CLOSE const int fd = openat(root, path, O_CREAT | O_WRONLY, 0600);
	ck_assert_int_ge(dprintf(fd, "%s\n", file->text), 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

/* On a host with 1 GiB free. */
static uint64_t headroom_with(const struct file *files)
{
	char path[] = "/tmp/plumber-headroom-XXXXXX";

	ck_assert_ptr_nonnull(mkdtemp(path));
	AUTO_CLOSE const int root = open(path, O_PATH);
	create(root, &(struct file){ "proc/meminfo", "MemFree: 5 kB\nMemAvailable: 1048576 kB" });
	for (; files->path; files++)
		create(root, files);

	const uint64_t headroom = headroom_under(root);
	nftw(path, remove_entry, 8, FTW_DEPTH);
	return headroom;
}

START_TEST(without_a_limit_the_host_decides)
{
	static const struct file files[] = {
		{ "proc/self/cgroup", "4:memory:/a\n0::/a" },
		{ "sys/fs/cgroup/a/memory.max", "max" },
		{ "sys/fs/cgroup/memory/a/memory.limit_in_bytes", "9223372036854771712" },
		{ 0 },
	};

	ck_assert_uint_eq(headroom_with(files), GIB);
}
END_TEST

START_TEST(the_tightest_ancestor_decides)
{
	static const struct file files[] = {
		{ "proc/self/cgroup", "0::/slice/service" },
		{ "sys/fs/cgroup/slice/service/memory.max", "900000" },
		{ "sys/fs/cgroup/slice/memory.max", "1000000" },
		{ "sys/fs/cgroup/slice/memory.current", "700000" },
		{ "sys/fs/cgroup/slice/memory.stat", "active_file 9\ninactive_file 100000" },
		{ 0 },
	};

	ck_assert_uint_eq(headroom_with(files), 400000);
}
END_TEST

START_TEST(a_container_sees_only_the_top_of_version_1)
{
	static const struct file files[] = {
		{ "proc/self/cgroup", "9:memory:/docker/1f2e" },
		{ "sys/fs/cgroup/memory/memory.limit_in_bytes", "5000" },
		{ "sys/fs/cgroup/memory/memory.usage_in_bytes", "6000" },
		{ 0 },
	};

	ck_assert_uint_eq(headroom_with(files), 0);
}
END_TEST

START_TEST(a_target_has_its_own_limit_unless_it_is_out_of_sight)
{
	char path[] = "/tmp/plumber-headroom-XXXXXX";

	ck_assert_ptr_nonnull(mkdtemp(path));
	AUTO_CLOSE const int root = open(path, O_PATH);
	create(root, &(struct file){ "sys/fs/cgroup/memory.max", "9000" });
	create(root, &(struct file){ "sys/fs/cgroup/shop/memory.max", "5000" });
	create(root, &(struct file){ "sys/fs/cgroup/shop/memory.current", "3000" });

	const struct cgroup_memory inside = cgroup_memory_under(root, "0::/shop\n");
	const struct cgroup_memory outside = cgroup_memory_under(root, "0::/../shop\n");
	nftw(path, remove_entry, 8, FTW_DEPTH);
	ck_assert_uint_eq(inside.limit, 5000);
	ck_assert_uint_eq(inside.used, 3000);
	ck_assert_uint_eq(outside.limit, 0);
}
END_TEST

START_TEST(the_fullest_ancestor_limits_the_tasks)
{
	char path[] = "/tmp/plumber-headroom-XXXXXX";

	ck_assert_ptr_nonnull(mkdtemp(path));
	AUTO_CLOSE const int root = open(path, O_PATH);
	create(root, &(struct file){ "sys/fs/cgroup/slice/pids.max", "100" });
	create(root, &(struct file){ "sys/fs/cgroup/slice/pids.current", "97" });
	create(root, &(struct file){ "sys/fs/cgroup/slice/shop/pids.max", "max" });
	create(root, &(struct file){ "sys/fs/cgroup/pids/old/pids.max", "7" });

	const uint64_t unified = cgroup_spare_tasks_under(root, "0::/slice/shop\n");
	const uint64_t old = cgroup_spare_tasks_under(root, "3:pids:/old\n0::/\n");
	nftw(path, remove_entry, 8, FTW_DEPTH);
	ck_assert_uint_eq(unified, 3);
	ck_assert_uint_eq(old, 7);
}
END_TEST

UNIT_SUITE(headroom, the_fullest_ancestor_limits_the_tasks, without_a_limit_the_host_decides,
	   the_tightest_ancestor_decides, a_container_sees_only_the_top_of_version_1,
	   a_target_has_its_own_limit_unless_it_is_out_of_sight)
