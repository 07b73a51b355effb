#include "attach/base/utf16.h"

#include "attach/base/unicode.h"

#define ORDER_MARK 0xfeff

static uint32_t unit_at(const uint8_t *bytes, bool big_endian)
{
	return (uint32_t)bytes[big_endian] | (uint32_t)bytes[!big_endian] << 8;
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

		if (!is_code_point(point)) {
			at += 2;
			point = at < size ? utf16_join(point, unit_at(in + at, big_endian)) : 0;
			if (!point)
				return -1;
		}
		end = utf8_write(end, point);
	}
	return end - out;
}
