#include "attach/core/sparse.h"

#include <errno.h>
#include <sys/statvfs.h>

/* The service under study probably needs this disk too. */
#define SPARED_LIMIT (256 * MIB)
#define SPARED_FRACTION 50
#define CHECK_INTERVAL (16 * MIB)

static struct plumber_error *clear_space(struct sparse *file, uint64_t size)
{
	struct statvfs disk;

	if (file->written + size <= file->cleared || fstatvfs(file->fd, &disk) < 0 ||
	    !disk.f_blocks)
		return NULL;

	const uint64_t available = disk.f_bavail * disk.f_frsize;
	const uint64_t spared =
		min_u64(disk.f_blocks * disk.f_frsize / SPARED_FRACTION, SPARED_LIMIT);
	if (available < spared + size)
		return error_writing(file->name, ENOSPC);
	file->cleared = file->written + min_u64(available - spared, CHECK_INTERVAL);
	return NULL;
}

static struct plumber_error *write_run(struct sparse *file, const char *bytes, size_t size,
				       uint64_t offset)
{
	TRY(clear_space(file, size));
	for (size_t done = 0; done < size;) {
		const ssize_t put = TEMP_FAILURE_RETRY(
			pwrite(file->fd, bytes + done, size - done, (off_t)(offset + done)));
		if (put <= 0)
			return error_writing(file->name, put ? errno : ENOSPC);
		done += (size_t)put;
	}
	file->written += size;
	return NULL;
}

struct plumber_error *sparse_write(struct sparse *file, const void *buffer, size_t size,
				   uint64_t offset)
{
	static const char zeros[PAGE];
	const char *bytes = buffer;
	size_t run = 0;

	for (size_t at = 0; at < size;) {
		const size_t end = min_u64(align_down(offset + at, PAGE) + PAGE - offset, size);

		if (memcmp(bytes + at, zeros, end - at) == 0) {
			TRY(write_run(file, bytes + run, at - run, offset + run));
			run = end;
		}
		at = end;
	}
	return write_run(file, bytes + run, size - run, offset + run);
}
