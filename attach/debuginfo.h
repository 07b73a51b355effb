/* Finding a module's debug information. Every candidate must prove that it is the module's. */
#pragma once

#include <elfutils/libdw.h>

#include "attach/target.h"

/* A descriptor for the separate debug file of a module, or -1. */
int debuginfo_find(struct plumber_target *target, const struct module *module);
/* Warns if debuginfod was asked for, but cannot be used. */
struct plumber_error *debuginfo_check(const struct plumber_target *target, warning_vec *warnings);

struct debug_file {
	Elf *elf;
	Dwarf *dwarf;
};

struct debuginfo {
	struct debug_file main;
	struct debug_file shared; /* what dwz moved out of it, if anything */
	bool too_large;
};

/*
 * Opens a module's DWARF, from the binary or else from its debug file. libdw inflates compressed
 * sections whole, so those are taken out of *allowance. On failure there is nothing to close.
 */
bool debuginfo_open(struct plumber_target *target, const struct module *module, uint64_t *allowance,
		    struct debuginfo *info);
void debuginfo_close(struct debuginfo *info);
