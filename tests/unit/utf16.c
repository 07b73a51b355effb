#include "attach/base/utf16.h"

#include <iconv.h>

#include "tests/unit/unit.h"

#define MOST_BYTES 12

static ssize_t with_iconv(char *in, size_t size, char *out)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	size_t room = size * 3 / 2;
	char *end = out;

	ck_assert((intptr_t)converter != -1);

	const bool converted = iconv(converter, &in, &size, &end, &room) != (size_t)-1;
	iconv_close(converter);
	return converted ? end - out : -1;
}

START_TEST(agrees_with_iconv)
{
	static const uint8_t edges[] = { 0,    0x07, 0x08, 0x7f, 0x80, 0xd7,
					 0xd8, 0xdb, 0xdc, 0xdf, 0xe0, 0xff };
	size_t converted = 0;

	for (uint64_t round = 0, seed = 1; round < 20000; round++) {
		char in[MOST_BYTES], ours[2 * MOST_BYTES], theirs[2 * MOST_BYTES];
		const size_t size = 2 + random_below(&seed, MOST_BYTES - 1);

		in[round % 2] = '\xff';
		in[1 - round % 2] = '\xfe';
		for (size_t i = 2; i < size; i++)
			in[i] = (char)edges[random_below(&seed, sizeof(edges))];

		const ssize_t length = utf16_to_utf8(in, size, ours);
		ck_assert_int_eq(length, with_iconv(in, size, theirs));
		ck_assert(length < 0 || memcmp(ours, theirs, (size_t)length) == 0);
		converted += length > 0;
	}
	ck_assert_uint_gt(converted, 1000);
}
END_TEST

UNIT_SUITE(utf16, agrees_with_iconv)
