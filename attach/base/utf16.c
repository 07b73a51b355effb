#include "attach/base/utf16.h"

#include <stdint.h>

#define ORDER_MARK 0xfeff
#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00
#define SURROGATE_BITS 0x3ffu

static uint32_t unit_at(const uint8_t *bytes, bool big_endian)
{
	return (uint32_t)bytes[big_endian] | (uint32_t)bytes[!big_endian] << 8;
}

static bool is_surrogate(uint32_t unit, uint32_t kind)
{
	return (unit & ~SURROGATE_BITS) == kind;
}

static char *put_utf8(char *out, uint32_t point)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	*out++ = (char)(leads[following] | point >> 6 * following);
	while (following--)
		*out++ = (char)(0x80 | (point >> 6 * following & 0x3f));
	return out;
}

bool is_utf16(const void *bytes, size_t size)
{
	return size >= 2 &&
	       (unit_at(bytes, false) == ORDER_MARK || unit_at(bytes, true) == ORDER_MARK);
}

ssize_t utf16_to_utf8(const void *bytes, size_t size, char *out)
{
	if (!is_utf16(bytes, size) || size % 2)
		return -1;

	const bool big_endian = unit_at(bytes, true) == ORDER_MARK;
	const uint8_t *const in = bytes;
	char *end = out;

	for (size_t at = 2; at < size; at += 2) {
		uint32_t point = unit_at(in + at, big_endian);

		if (is_surrogate(point, LOW_SURROGATE))
			return -1;
		if (is_surrogate(point, HIGH_SURROGATE)) {
			at += 2;

			const uint32_t low = at < size ? unit_at(in + at, big_endian) : 0;
			if (!is_surrogate(low, LOW_SURROGATE))
				return -1;
			point = 0x10000 + ((point & SURROGATE_BITS) << 10 | (low & SURROGATE_BITS));
		}
		end = put_utf8(end, point);
	}
	return end - out;
}
