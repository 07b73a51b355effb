/* What DWARF says that blocks are: types, carried from globals along pointers into the heap. */
#pragma once

#include "leakscan/scan.h"

/* As a rule, no more are typed: all of them would take longer than the scan. */
#define TYPED_BLOCKS 100000

struct placement;
struct typing;

/*
 * Types about `block_limit` live blocks, those nearest to the globals first. Leaves *out NULL if
 * no module has DWARF. The result belongs to the scan, and a later call may extend it. The first
 * call reads the DWARF, and may add a warning to the scan.
 */
struct plumber_error *typing_get(struct plumber_scan *scan, uint64_t block_limit,
				 struct typing **out);
void typing_free(struct typing *typing);

/* Goes on until it comes to one cell, or to the limit. The type is NULL if it does not. */
struct plumber_error *typing_seek(struct typing *typing, uint32_t cell, uint64_t block_limit,
				  struct placement *placement);
struct inference *typing_inference(struct typing *typing);

/* Such as "struct route" or "struct route[]", or NULL. Equal names are equal pointers. */
const char *typing_name(const struct typing *typing, uint32_t cell);
/* Steps through the typed cells. Start with *position 0. */
bool typing_next(const struct typing *typing, size_t *position, uint32_t *cell);

/*
 * The structs that a block of this capacity could be, the best fit first, given that bit i
 * of `layout` is set where its word i is a pointer. Returns how many fit, and names up to `limit`.
 */
size_t typing_fits(struct typing *typing, struct capacity block, uint64_t layout,
		   const char **names, size_t limit);

/*
 * A chain of pointers as a programmer would type it: "config->routes[3].next->name". `words` are
 * the addresses of the pointers, the first of them in a global. To be freed; NULL if not known.
 */
char *typing_expression(struct typing *typing, const uint64_t *words, size_t count);
