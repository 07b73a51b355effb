#include "attach/base/escape.h"

#include "attach/base/unicode.h"

/* The length of the character at `text` if it is valid UTF-8 and harmless, or else 0. */
static size_t plain_length(const unsigned char *text)
{
	uint32_t point;
	const size_t length = utf8_decode(text, SIZE_MAX, &point); /* it stops at the zero */

	return is_control(point) ? 0 : length;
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
