/* The roots as people know them: a global, a frame of a thread, a register. */
#pragma once

#include "leakscan/scan.h"

/* Where a link that is in no block was found. Exactly one of the two is set. */
struct origin {
	uint64_t address;
	const struct loose_root *loose;
};

struct origin_name {
	/* "static", "stack", "register", "tls", "mapping" or "kernel". */
	const char *kind;
	/* The variable or frame as a whole: "sessions", "thread 3 frame #2 handle_request". */
	char *owner;
	uint64_t offset;	     /* of the word in a variable */
	const struct module *module; /* or NULL */
};

/* Names hold no heap contents, and no address that randomisation changes if that can be helped. */
struct plumber_error *origin_describe(struct plumber_scan *scan, struct origin origin,
				      struct origin_name *name);
void origin_name_free(struct origin_name *name);

struct origins; /* what has been learnt so far, such as unwound frames */
void origins_free(struct origins *origins);
