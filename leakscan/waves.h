/* Marking on all cores, for as long as many cells are pending. */
#pragma once

#include "leakscan/mark.h"

/* How many bitmaps of all cells `marker->bitmaps` must have room for. */
size_t waves_bitmaps(unsigned workers);
/* Takes the pending cells, and leaves no more than `few` others pending. */
void waves_run(struct marker *marker, uint64_t few);
