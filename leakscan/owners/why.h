/* What is at an address, and why it is still there. */
#pragma once

#include "leakscan/blocks.h"
#include "leakscan/owners/chains.h"

struct named_block {
	struct block block;
	const char *name; /* the scan's; NULL for a free block */
	bool guess;
};

struct why {
	uint64_t address;
	const char *variable; /* if a global was named. The subject is what it first points to. */
	bool has_subject;
	struct named_block subject;
	chain_vec chains;
	bool has_head; /* of a LEAKED block's structure */
	struct named_block head;
	/* Of an address in no block: "unmapped", "allocator", or the kind of root that it is in. */
	const char *area;
	struct origin_name root;
};

/* `operand` is the name of a global, or else an address in hex. */
struct plumber_error *why_find(struct plumber_scan *scan, const char *operand, struct why *why);
void why_free(struct why *why);
