#include "attach/base/outfile.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>

#include "attach/base/clock.h"

/* Beside the final one, since a rename cannot cross file systems. NULL with errno set. */
static char *draft_name(const char *path)
{
	const int directory_length = (int)(base_name(path) - path);
	const uint64_t unique = mix_u64(clock_now() ^ (uint64_t)getpid() << 40);
	char *name;

	return asprintf(&name, "%.*s.plumber-%016" PRIx64, directory_length, path, unique) < 0
		       ? NULL
		       : name;
}

/* A draft with no name leaves nothing behind, however plumber ends. */
static struct plumber_error *open_draft(struct outfile *file, mode_t mode)
{
	AUTO_FREE char *directory = strdup(file->path);

	if (!directory)
		return error_no_memory();
	if (access("/proc/self/fd", X_OK) == 0)
		file->fd = open(dirname(directory), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
	if (file->fd >= 0)
		return NULL;

	file->draft = draft_name(file->path);
	if (file->draft)
		file->fd = open(file->draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
	return file->fd < 0 ? error_writing(file->path, errno) : NULL;
}

struct plumber_error *outfile_open(struct outfile *file, const char *path, bool secret)
{
	struct stat old;
	const bool exists = stat(path, &old) == 0;
	const bool names_descriptor = starts_with(path, "/dev/std") ||
				      starts_with(path, "/dev/fd/") || starts_with(path, "/proc/");

	*file = OUTFILE_INIT;
	file->replaces = !exists || (S_ISREG(old.st_mode) && !names_descriptor);
	/* A symbolic link stays, and what it points to is replaced. */
	file->path = exists && file->replaces ? realpath(path, NULL) : strdup(path);
	if (!file->path)
		return error_writing(path, errno);
	if (!file->replaces) {
		file->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
		return file->fd < 0 ? error_writing(path, errno) : NULL;
	}

	TRY(open_draft(file, secret || exists ? 0600 : 0666));
	if (exists && !secret && fchmod(file->fd, old.st_mode & 0777) < 0)
		return error_writing(path, errno);
	return NULL;
}

struct plumber_error *outfile_open_entry(struct outfile *file, const char *path)
{
	*file = (struct outfile){ .fd = -1, .path = strdup(path), .replaces = true };
	return file->path ? open_draft(file, 0600) : error_no_memory();
}

static bool link_nameless(int fd, const char *path)
{
	char nameless[32];

	snprintf(nameless, sizeof(nameless), "/proc/self/fd/%d", fd);
	return linkat(AT_FDCWD, nameless, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

struct plumber_error *outfile_commit(struct outfile *file)
{
	if (!file->replaces)
		return NULL;
	if (fsync(file->fd) < 0)
		return error_writing(file->path, errno);
	if (!file->draft) {
		file->draft = draft_name(file->path);
		if (!file->draft || !link_nameless(file->fd, file->draft))
			return error_writing(file->path, errno);
	}
	if (rename(file->draft, file->path) < 0)
		return error_writing(file->path, errno);
	free(TAKE(file->draft));
	return NULL;
}

struct plumber_error *outfile_open_new(struct outfile *file, const char *path)
{
	*file = (struct outfile){ .fd = -1, .path = strdup(path) };
	return file->path ? open_draft(file, 0666) : error_no_memory();
}

/* NFS cannot rename without replacing, and FAT cannot link. */
static bool name_draft(const char *draft, const char *path)
{
	return link(draft, path) == 0 ||
	       (errno != EEXIST &&
		renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0);
}

struct plumber_error *outfile_commit_new(struct outfile *file, bool *taken)
{
	*taken = file->draft ? !name_draft(file->draft, file->path)
			     : !link_nameless(file->fd, file->path);
	return *taken && errno != EEXIST ? error_writing(file->path, errno) : NULL;
}

void outfile_close(struct outfile *file)
{
	if (file->draft && file->fd >= 0)
		unlink(file->draft);
	closep(&file->fd);
	free(file->draft);
	free(file->path);
	*file = OUTFILE_INIT;
}
