#include "attach/core/codec.h"

#define ZLIB_CONST
#include <bzlib.h>
#include <lz4frame.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#define GZIP_WRAPPER 16

static void advance(struct flow *flow, size_t in_left, size_t out_left)
{
	flow->in += flow->in_left - in_left;
	flow->in_left = in_left;
	flow->out += flow->out_left - out_left;
	flow->out_left = out_left;
}

static void *keep_if(void *decoder, bool ready)
{
	if (ready)
		return decoder;
	free(decoder);
	return NULL;
}

static void *zstd_begin(void)
{
	ZSTD_DCtx *decoder = ZSTD_createDCtx();

	if (decoder)
		ZSTD_DCtx_setParameter(decoder, ZSTD_d_windowLogMax, CODEC_WINDOW_LOG);
	return decoder;
}

static enum decoded zstd_decode(void *decoder, struct flow *flow)
{
	ZSTD_inBuffer in = { flow->in, flow->in_left, 0 };
	ZSTD_outBuffer out = { flow->out, flow->out_left, 0 };
	const size_t result = ZSTD_decompressStream(decoder, &out, &in);

	advance(flow, in.size - in.pos, out.size - out.pos);
	if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
		return DECODED_TOO_LARGE;
	if (ZSTD_isError(result))
		return DECODED_DAMAGE;
	return result ? DECODED_SOME : DECODED_FRAME;
}

static void zstd_end(void *decoder)
{
	ZSTD_freeDCtx(decoder);
}

static void *lz4_begin(void)
{
	LZ4F_dctx *decoder;

	return LZ4F_isError(LZ4F_createDecompressionContext(&decoder, LZ4F_VERSION)) ? NULL
										     : decoder;
}

static enum decoded lz4_decode(void *decoder, struct flow *flow)
{
	size_t taken = flow->in_left, given = flow->out_left;
	const size_t result = LZ4F_decompress(decoder, flow->out, &given, flow->in, &taken, NULL);

	if (LZ4F_isError(result))
		return DECODED_DAMAGE;
	advance(flow, flow->in_left - taken, flow->out_left - given);
	return result ? DECODED_SOME : DECODED_FRAME;
}

static void lz4_end(void *decoder)
{
	LZ4F_freeDecompressionContext(decoder);
}

/* liblzma goes from one stream to the next by itself, which takes care of the padding between. */
static void *xz_begin(void)
{
	const uint64_t limit = UINT64_C(1) << CODEC_WINDOW_LOG;
	lzma_stream *stream = calloc(1, sizeof(*stream));

	return keep_if(stream,
		       stream && lzma_stream_decoder(stream, limit, LZMA_CONCATENATED) == LZMA_OK);
}

static enum decoded xz_decode(void *decoder, struct flow *flow)
{
	lzma_stream *stream = decoder;

	stream->next_in = flow->in;
	stream->avail_in = flow->in_left;
	stream->next_out = flow->out;
	stream->avail_out = flow->out_left;
	const lzma_ret result = lzma_code(stream, LZMA_RUN);
	advance(flow, stream->avail_in, stream->avail_out);
	if (result == LZMA_MEMLIMIT_ERROR)
		return DECODED_TOO_LARGE;
	return result == LZMA_OK || result == LZMA_BUF_ERROR ? DECODED_SOME : DECODED_DAMAGE;
}

static void xz_end(void *decoder)
{
	lzma_end(decoder);
	free(decoder);
}

static void *gzip_begin(void)
{
	z_stream *stream = calloc(1, sizeof(*stream));

	return keep_if(stream, stream && inflateInit2(stream, GZIP_WRAPPER + MAX_WBITS) == Z_OK);
}

static enum decoded gzip_decode(void *decoder, struct flow *flow)
{
	z_stream *stream = decoder;

	stream->next_in = flow->in;
	stream->avail_in = (uInt)flow->in_left;
	stream->next_out = flow->out;
	stream->avail_out = (uInt)flow->out_left;
	const int result = inflate(stream, Z_NO_FLUSH);
	advance(flow, stream->avail_in, stream->avail_out);
	if (result == Z_STREAM_END)
		return DECODED_FRAME;
	return result == Z_OK || result == Z_BUF_ERROR ? DECODED_SOME : DECODED_DAMAGE;
}

static void gzip_end(void *decoder)
{
	inflateEnd(decoder);
	free(decoder);
}

static void *bzip2_begin(void)
{
	bz_stream *stream = calloc(1, sizeof(*stream));

	return keep_if(stream, stream && BZ2_bzDecompressInit(stream, 0, 0) == BZ_OK);
}

static enum decoded bzip2_decode(void *decoder, struct flow *flow)
{
	bz_stream *stream = decoder;

	stream->next_in = (char *)flow->in;
	stream->avail_in = (unsigned)flow->in_left;
	stream->next_out = (char *)flow->out;
	stream->avail_out = (unsigned)flow->out_left;
	const int result = BZ2_bzDecompress(stream);
	advance(flow, stream->avail_in, stream->avail_out);
	if (result == BZ_STREAM_END)
		return DECODED_FRAME;
	return result == BZ_OK ? DECODED_SOME : DECODED_DAMAGE;
}

static void bzip2_end(void *decoder)
{
	BZ2_bzDecompressEnd(decoder);
	free(decoder);
}

const struct codec *codec_recognise(const uint8_t magic[static CODEC_MAGIC_LIMIT])
{
	static const struct codec zstd = { "zstd", zstd_begin, zstd_decode, zstd_end };
	static const struct codec lz4 = { "lz4", lz4_begin, lz4_decode, lz4_end };
	static const struct codec xz = { "xz", xz_begin, xz_decode, xz_end };
	static const struct codec gzip = { "gzip", gzip_begin, gzip_decode, gzip_end };
	static const struct codec bzip2 = { "bzip2", bzip2_begin, bzip2_decode, bzip2_end };
	static const struct {
		const char *magic;
		const struct codec *codec;
	} formats[] = {
		{ "\x28\xb5\x2f\xfd", &zstd },
		{ "\x50\x2a\x4d\x18", &zstd }, /* pzstd starts with a skippable frame */
		{ "\x04\x22\x4d\x18", &lz4 },
		{ "\3757zXZ", &xz },
		{ "\x1f\x8b", &gzip },
		{ "BZh", &bzip2 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (memcmp(magic, formats[i].magic, strlen(formats[i].magic)) == 0)
			return formats[i].codec;
	return NULL;
}
