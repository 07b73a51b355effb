/* The compression formats in which cores are kept, behind one small table. */
#pragma once

#include "attach/base/basics.h"

#define CODEC_MAGIC_LIMIT 6
/* What a frame may ask a decoder to keep. `xz -9` needs 65 MiB, and `zstd --ultra -22` 128. */
#define CODEC_WINDOW_LOG 28

struct flow {
	const uint8_t *in;
	size_t in_left;
	uint8_t *out;
	size_t out_left;
};

enum decoded {
	DECODED_SOME,
	DECODED_FRAME, /* the next one needs a new decoder */
	DECODED_DAMAGE,
	DECODED_TOO_LARGE,
};

struct codec {
	const char *name; /* that of its command too */
	/* NULL if memory ran out. */
	void *(*begin)(void);
	/* Advances `flow`, neither side of which may exceed 4 GiB. */
	enum decoded (*decode)(void *decoder, struct flow *flow);
	void (*end)(void *decoder);
};

/* The format of a file that starts so, or NULL. */
const struct codec *codec_recognise(const uint8_t magic[static CODEC_MAGIC_LIMIT]);
