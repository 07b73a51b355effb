#include "attach/base/escape.h"

/* Terminals act on these, or reorder the line around them. */
static bool is_control(uint32_t point)
{
	return point < 0x20 || (point >= 0x7f && point <= 0x9f) || point == 0x61c ||
	       point == 0x200e || point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
	       (point >= 0x2066 && point <= 0x2069);
}

/* The length of the character at `text` if it is valid UTF-8 and harmless, or else 0. */
static size_t plain_length(const unsigned char *text)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t length = 0;

	while (length < 8 && (text[0] << length & 0x80))
		length++;
	if (length == 0)
		return !is_control(text[0]);
	if (length == 1 || length > 4)
		return 0;

	uint32_t point = text[0] & (0x7fU >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text[i] & 0x3fU);
	}

	const bool surrogate = point >= 0xd800 && point <= 0xdfff;
	return point < smallest[length] || point > 0x10ffff || surrogate || is_control(point)
		       ? 0
		       : length;
}

void print_escaped(FILE *out, const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		const size_t length = plain_length(at);

		if (length)
			fwrite(at, 1, length, out);
		else
			fprintf(out, "\\x%02x", *at);
		at += length ?: 1;
	}
}

char *escaped(const char *text)
{
	char *result = NULL;
	size_t size;
	FILE *out = open_memstream(&result, &size);

	if (!out)
		return NULL;
	print_escaped(out, text);
	fclose(out);
	return result;
}
