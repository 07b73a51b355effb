/* The values of options. Each function returns false for text that is not wholly one. */
#pragma once

#include "attach/base/basics.h"

/* From 1 to `limit`, in decimal digits alone. */
bool parse_count(const char *text, uint64_t limit, uint64_t *count);
/* 4096, 64K, 1.5G, 10MiB, 2 GB: every multiple is binary. */
bool parse_size(const char *text, uint64_t *bytes);
/* 250us, 10ms, 1.5s, 2m, 1h, 1d. A bare number is seconds. */
bool parse_duration(const char *text, uint64_t *ns);
/* A list of root kinds, with commas, as a mask of enum plumber_root. */
bool parse_roots(const char *text, uint32_t *roots);
