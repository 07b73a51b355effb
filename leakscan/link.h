/*
 * A word that the sieve kept, in six bytes. There are more of these than of anything else.
 *
 *                      47   46 ...... 33   32 .. 30   29 ...... 0
 *     as sieved        tagged | address                           |
 *     not to a cell    0      | address                           |
 *     resolved         1      | offset     | kind     | cell      |
 */
#pragma once

#include "heapwalk/cells.h"

#define LINK_TOP_BIT ADDRESS_LIMIT
#define LINK_KIND_SHIFT 30
#define LINK_OFFSET_SHIFT 33
/* Larger offsets are stored as this. */
#define LINK_FAR_OFFSET ((UINT64_C(1) << 14) - 1)

struct link {
	uint32_t low;
	uint16_t high;
} __attribute__((packed, aligned(2)));

/* From the most trusted to the least. */
enum link_kind {
	LINK_START,
	LINK_IDIOM,
	LINK_INTERIOR,
	LINK_PAST_END,
	LINK_END_OF_PREVIOUS, /* at its start, but probably as the end of the block before it */
	LINK_TAGGED,
	LINK_HEADER, /* at the next block's header, as the links that malloc leaves behind are */
};

static inline struct link link_pack(uint64_t bits)
{
	return (struct link){ (uint32_t)bits, (uint16_t)(bits >> 32) };
}

static inline uint64_t link_bits(struct link link)
{
	return link.low | (uint64_t)link.high << 32;
}

static inline struct link link_from_word(uint64_t word)
{
	return link_pack(word % ADDRESS_LIMIT | (word >= ADDRESS_LIMIT ? LINK_TOP_BIT : 0));
}

static inline struct link link_to_cell(uint32_t cell, enum link_kind kind, uint64_t offset)
{
	return link_pack(LINK_TOP_BIT | min_u64(offset, LINK_FAR_OFFSET) << LINK_OFFSET_SHIFT |
			 (uint64_t)kind << LINK_KIND_SHIFT | cell);
}

static inline bool link_is_to_cell(struct link link)
{
	return link_bits(link) & LINK_TOP_BIT;
}

static inline uint32_t link_cell(struct link link)
{
	return link.low % CELL_LIMIT;
}

static inline enum link_kind link_kind(struct link link)
{
	return (enum link_kind)(link_bits(link) >> LINK_KIND_SHIFT & 7);
}

static inline uint64_t link_offset(struct link link)
{
	return link_bits(link) >> LINK_OFFSET_SHIFT & LINK_FAR_OFFSET;
}
