#include "attach/core/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "attach/base/units.h"

#define BUFFER_SIZE (128 * KIB)

struct unpacker {
	const struct codec *codec;
	const char *path;
	struct progress *progress;
	int input;
	struct sparse output;
	char *output_name;
	void *decoder;	  /* NULL between frames */
	bool after_frame; /* nothing has come out since a frame ended */
	bool finished;
	struct flow flow;
	uint8_t in[BUFFER_SIZE], out[BUFFER_SIZE];
};

/* Not /tmp, which is often kept in memory. */
static const char *temporary_directory(void)
{
	const char *chosen = secure_getenv("TMPDIR");

	return chosen && *chosen ? chosen : "/var/tmp";
}

static int open_nameless(const char *directory)
{
	AUTO_FREE char *name = NULL;
	int fd = open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);

	if (fd >= 0)
		return fd;
	if (asprintf(&name, "%s/plumber-XXXXXX", directory) < 0) {
		name = NULL;
		return -1;
	}
	fd = mkostemp(name, O_CLOEXEC);
	if (fd >= 0)
		unlink(name);
	return fd;
}

struct plumber_error *unpacker_new(const struct codec *codec, const char *path, int *fd,
				   struct progress *progress, struct unpacker **out)
{
	const char *directory = temporary_directory();
	AUTO_CLOSE int output = open_nameless(directory);
	struct stat status;

	if (output < 0)
		return error_new(
			ERROR_WRITE_FAILED,
			"cannot unpack %s into %s: %m; set TMPDIR to a place you can write to",
			path, directory);

	struct unpacker *unpacker = calloc(1, sizeof(*unpacker));
	if (!unpacker ||
	    asprintf(&unpacker->output_name, "the unpacked core to %s (TMPDIR)", directory) < 0) {
		free(unpacker);
		return error_no_memory();
	}
	unpacker->codec = codec;
	unpacker->path = path;
	unpacker->progress = progress;
	unpacker->input = *fd;
	unpacker->output = (struct sparse){ .fd = output, .name = unpacker->output_name };
	progress_begin(progress, "unpacking", fstat(*fd, &status) ? 0 : (uint64_t)status.st_size);
	*fd = take_fd(&output);
	*out = unpacker;
	return NULL;
}

static struct plumber_error *refill(struct unpacker *unpacker)
{
	const ssize_t got = TEMP_FAILURE_RETRY(read(unpacker->input, unpacker->in, BUFFER_SIZE));

	if (got < 0)
		return error_new(ERROR_READ_FAILED, "cannot read %s: %m; copy it to a sound disk",
				 unpacker->path);
	unpacker->flow.in = unpacker->in;
	unpacker->flow.in_left = (size_t)got;
	progress_advance(unpacker->progress, (uint64_t)got);
	return NULL;
}

static struct plumber_error *decode(struct unpacker *unpacker)
{
	const struct codec *codec = unpacker->codec;
	struct flow *flow = &unpacker->flow;
	const struct flow before = *flow;

	if (!unpacker->decoder && !(unpacker->decoder = codec->begin()))
		return error_no_memory();

	const enum decoded decoded = codec->decode(unpacker->decoder, flow);
	const bool produced = flow->out_left < before.out_left;
	unpacker->after_frame &= !produced;
	/* A stream that is cut short just ends, and so gives a core that is. */
	unpacker->finished = !produced && flow->in_left == before.in_left;

	switch (decoded) {
	case DECODED_SOME:
		break;
	case DECODED_FRAME:
		codec->end(TAKE(unpacker->decoder));
		unpacker->after_frame = true;
		break;
	case DECODED_DAMAGE:
		/* What follows the last frame may be padding, from a tape or a block device. */
		unpacker->finished = true;
		if (unpacker->after_frame)
			break;
		return error_new(ERROR_BAD_CORE,
				 "the %s data in %s is damaged; get another copy of it",
				 codec->name, unpacker->path);
	case DECODED_TOO_LARGE:
		return error_new(
			ERROR_TOO_LARGE,
			"unpacking %s takes more than %s of memory; unpack it with %s first",
			unpacker->path, size_text(UINT64_C(1) << CODEC_WINDOW_LOG).text,
			codec->name);
	}
	return NULL;
}

struct plumber_error *unpacker_run(struct unpacker *unpacker, uint64_t wanted, uint64_t *size)
{
	struct flow *flow = &unpacker->flow;
	const uint64_t before = *size;

	while (*size < wanted && !unpacker->finished) {
		flow->out = unpacker->out;
		flow->out_left = BUFFER_SIZE;
		if (!flow->in_left)
			TRY(refill(unpacker));
		TRY(decode(unpacker));

		const size_t produced = BUFFER_SIZE - flow->out_left;
		TRY(sparse_write(&unpacker->output, unpacker->out, produced, *size));
		*size += produced;
	}
	if (*size > before && ftruncate(unpacker->output.fd, (off_t)*size) < 0)
		return error_writing(unpacker->output.name, errno);
	return NULL;
}

void unpacker_free(struct unpacker *unpacker)
{
	if (!unpacker)
		return;
	if (unpacker->decoder)
		unpacker->codec->end(unpacker->decoder);
	close(unpacker->input);
	free(unpacker->output_name);
	free(unpacker);
}
