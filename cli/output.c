#include "cli/output.h"

#include <fcntl.h>

#include "attach/base/file.h"
#include "cli/monitor/input.h"

/* Enough to get past a torn first line, and for a whole block of zstd. */
#define HEAD_SIZE (256 * KIB)

static bool mentions(const char *text, size_t size, const char *words)
{
	return memmem(text, size, words, strlen(words));
}

/* Unlike a report, a record has no spaces and names its service. */
static bool has_record(const char *text, size_t size)
{
	return (mentions(text, size, "\n{\"schema\":\"plumber.leaks/1\"") ||
		mentions(text, size, "\n{\"schema\":\"plumber.error/1\"")) &&
	       mentions(text, size, ",\"service\":\"");
}

struct plumber_error *output_spare_history(const char *path)
{
	AUTO_CLOSE const int fd = open_regular(AT_FDCWD, path);

	if (fd < 0)
		return NULL;

	AUTO_FREE char *stored = malloc(HEAD_SIZE), *text = malloc(HEAD_SIZE);
	CLEANUP(input_closep) struct input *input = NULL;
	size_t size = 1;

	if (!stored || !text)
		return error_no_memory();
	TRY(input_open_bytes(stored, read_at(fd, stored, HEAD_SIZE, 0), &input));
	*text = '\n';
	for (size_t got = 1; got && HEAD_SIZE - size >= INPUT_LEAST_READ; size += got)
		if (!succeeded(input_read(input, text + size, HEAD_SIZE - size, &got)))
			break;
	/* An editor may have put a byte order mark before the first line. */
	for (size_t at = 1; at < size && strchr(" \xef\xbb\xbf", text[at]); at++)
		text[at] = '\n';
	if (!has_record(text, size))
		return NULL;
	return error_new(ERROR_WRITE_FAILED,
			 "%s is a history, so it was left alone; give the output another name, "
			 "or add to it with plumber sample --history",
			 path);
}

struct plumber_error *output_open(struct outfile *file, const char *path, bool secret)
{
	TRY(outfile_open(file, path, secret));
	return file->replaces ? output_spare_history(path) : NULL;
}
