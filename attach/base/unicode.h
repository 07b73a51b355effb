/* Single characters. */
#pragma once

#include "attach/base/basics.h"

/* Terminals act on these, or reorder the line around them. */
static inline bool is_control(uint32_t point)
{
	return point < 0x20 || (point >= 0x7f && point <= 0x9f) || point == 0x61c ||
	       point == 0x200e || point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
	       (point >= 0x2066 && point <= 0x2069);
}

/* Half of a surrogate pair is none. */
static inline bool is_code_point(uint32_t point)
{
	return point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
}

/* The length of the character that `text` starts with, or 0 if it is not valid. */
size_t utf8_decode(const uint8_t *text, size_t size, uint32_t *point);
/* Writes up to four bytes, and returns their end. */
char *utf8_write(char *out, uint32_t point);
/* What a surrogate pair stands for, or 0 if the two are none. */
uint32_t utf16_join(uint32_t high, uint32_t low);
