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
static int open_by_address(struct process *process, const struct mapping *mapping)
{
	char path[64];

	snprintf(path, sizeof(path), "map_files/%" PRIx64 "-%" PRIx64, mapping->range.start,
		 mapping->range.end);
	return open_if_mapped(process->thread_dir, path, mapping, SAME_INODE);
}

static int open_by_name(struct process *process, const struct mapping *mapping)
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

static int open_as_executable(struct process *process, const struct mapping *mapping)
{
	const char *exe = process->target.exe;

	return exe && strcmp(exe, mapping->path) == 0
		       ? open_if_mapped(process->thread_dir, "exe", mapping, SAME_INODE)
		       : -1;
}

static int compare_files(const void *a, const void *b)
{
	const struct open_file *first = a, *second = b;

	return compare_keys(&first->inode, &second->inode)
		       ?: compare_keys(&first->device, &second->device);
}

static void list_open_files(struct process *process)
{
	CLEANUP(closedirp) DIR *descriptors = descriptors_list(process);
	struct open_files *open = &process->open_files;

	open->files.count = 0;
	for (const struct dirent *entry;
	     descriptors && (entry = readdir(descriptors)) && !target_overdue(&process->target);) {
		struct stat status;

		if (fstatat(dirfd(descriptors), entry->d_name, &status, 0) < 0 ||
		    !S_ISREG(status.st_mode))
			continue;

		const struct open_file file = { status.st_ino, status.st_dev,
						(int)strtol(entry->d_name, NULL, 10) };
		if (!succeeded(vec_push(&open->files, file)))
			break;
	}
	vec_sort(&open->files, compare_files);
	open->listed = true;
}

static const struct open_file *find_open_file(struct process *process,
					      const struct mapping *mapping)
{
	const struct open_file wanted = { .inode = mapping->inode, .device = mapping->device };
	struct open_files *open = &process->open_files;

	pthread_mutex_lock(&open->lock);
	if (!open->listed)
		list_open_files(process);
	pthread_mutex_unlock(&open->lock);
	if (!open->files.count)
		return NULL;
	return bsearch(&wanted, open->files.items, open->files.count, sizeof(wanted),
		       compare_files);
}

/* A memfd or an unlinked segment of shared memory, which the target may have kept open. */
static int open_by_descriptor(struct process *process, const struct mapping *mapping)
{
	char path[32];

	if (!(mapping->flags & MAPPING_SHARED) || strcmp(mapping->path, "/dev/zero") == 0)
		return -1;

	const struct open_file *file = find_open_file(process, mapping);
	if (!file)
		return -1;
	snprintf(path, sizeof(path), "fd/%d", file->descriptor);
	return open_if_mapped(process->thread_dir, path, mapping, SAME_INODE_AND_DEVICE);
}

int backing_open(struct plumber_target *target, const struct mapping *mapping)
{
	static int (*const ways[])(struct process *, const struct mapping *) = {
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
