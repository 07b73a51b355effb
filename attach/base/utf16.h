/* What Windows saves as "Unicode". iconv would load a module, which a static binary cannot. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether the bytes begin with a byte order mark of UTF-16. */
bool is_utf16(const void *bytes, size_t size);

/*
 * Converts text that begins with that mark, and drops the mark. `out` is apart from `bytes`, and
 * has room for size * 3 / 2. Returns the length, or -1 if the text is not well formed.
 */
ssize_t utf16_to_utf8(const void *bytes, size_t size, char *out);
