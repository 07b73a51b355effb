/* What blocks are, from the best evidence that there is. */
#pragma once

#include "leakscan/names/shape.h"

/* The blocks of one shape. */
struct type {
	uint64_t id; /* the same in every run and on every host */
	struct shape shape;
	char *name;	/* holds no heap contents */
	char *evidence; /* likewise */
	bool guess;
	const struct module *module; /* that the evidence is in, or NULL */
	struct cell example;
	uint64_t smallest, largest;
};

struct catalog;

/* The scan's own, which starts empty and grows as it is asked. */
struct plumber_error *catalog_get(struct plumber_scan *scan, struct catalog **out);
void catalog_free(struct catalog *catalog);

/* The number of a block's type. Numbers count up from 0. This is fast, and finds no name. */
struct plumber_error *catalog_classify(struct catalog *catalog, const struct cell *cell,
				       uint32_t *number);
size_t catalog_size(const struct catalog *catalog);
/* Valid until the next block is classified. */
struct type *catalog_type(const struct catalog *catalog, uint32_t number);
/* Fills in the name of a type, if that has not been done. */
struct plumber_error *catalog_name(struct catalog *catalog, uint32_t number);

/* The best name for one block, by its DWARF type if it has been given one. It is the scan's. */
struct plumber_error *catalog_name_block(struct plumber_scan *scan, uint32_t cell,
					 const char **name, bool *guess);
