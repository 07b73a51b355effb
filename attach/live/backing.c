/*
 * Finding the file behind a mapping. Its path may mean another file here than in the target's
 * mount namespace, or than when it was mapped, so every candidate must prove its identity.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "attach/base/file.h"
#include "attach/live/process.h"

/* On btrfs and overlayfs, maps and stat give different devices for one file. */
enum proof {
	SAME_INODE,
	SAME_INODE_AND_DEVICE
};

static bool is_mapped_file(const struct stat *status, const struct mapping *mapping,
			   enum proof proof)
{
	return status->st_ino == mapping->inode &&
	       (proof == SAME_INODE || status->st_dev == mapping->device);
}

static int open_if_mapped(int dir, const char *path, const struct mapping *mapping,
			  enum proof proof)
{
	struct stat status;

	if (fstatat(dir, path, &status, 0) < 0 || !is_mapped_file(&status, mapping, proof))
		return -1;

	AUTO_CLOSE int fd = open_regular(dir, path);
	if (fd < 0 || fstat(fd, &status) < 0 || !is_mapped_file(&status, mapping, proof))
		return -1;
	return take_fd(&fd);
}

/* Works for everything, deleted or nameless, but only with CAP_SYS_ADMIN. */
static int open_by_address(const struct process *process, const struct mapping *mapping)
{
	char path[64];

	snprintf(path, sizeof(path), "map_files/%" PRIx64 "-%" PRIx64, mapping->range.start,
		 mapping->range.end);
	return open_if_mapped(process->thread_dir, path, mapping, SAME_INODE);
}

static int open_by_name(const struct process *process, const struct mapping *mapping)
{
	char path[PATH_MAX + sizeof("root")];

	if (mapping->path[0] != '/' || (mapping->flags & MAPPING_DELETED))
		return -1;
	snprintf(path, sizeof(path), "root%s", mapping->path);

	const int fd = open_if_mapped(process->thread_dir, path, mapping, SAME_INODE);
	/* The paths of a chrooted process are shown from our root, not from its own. */
	return fd >= 0 ? fd
		       : open_if_mapped(AT_FDCWD, mapping->path, mapping, SAME_INODE_AND_DEVICE);
}

static int open_as_executable(const struct process *process, const struct mapping *mapping)
{
	const char *exe = process->target.exe;

	return exe && strcmp(exe, mapping->path) == 0
		       ? open_if_mapped(process->thread_dir, "exe", mapping, SAME_INODE)
		       : -1;
}

/* A memfd or an unlinked segment of shared memory, which the target may have kept open. */
static int open_by_descriptor(const struct process *process, const struct mapping *mapping)
{
	if (!(mapping->flags & MAPPING_SHARED) || strcmp(mapping->path, "/dev/zero") == 0)
		return -1;

	CLEANUP(closedirp)
	DIR *fds = fdopendir(openat(process->thread_dir, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	for (const struct dirent *entry; fds && (entry = readdir(fds));) {
		const int fd =
			open_if_mapped(dirfd(fds), entry->d_name, mapping, SAME_INODE_AND_DEVICE);
		if (fd >= 0)
			return fd;
	}
	return -1;
}

int backing_open(struct plumber_target *target, const struct mapping *mapping)
{
	static int (*const ways[])(const struct process *, const struct mapping *) = {
		open_by_address,
		open_by_name,
		open_as_executable,
		open_by_descriptor,
	};
	int fd = -1;

	if ((mapping->flags & (MAPPING_FILE | MAPPING_DEVICE)) != MAPPING_FILE)
		return -1;
	for (size_t i = 0; fd < 0 && i < ARRAY_SIZE(ways); i++)
		fd = ways[i](process_of(target), mapping);
	return fd;
}
