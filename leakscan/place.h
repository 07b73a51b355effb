#pragma once

#include "leakscan/scan.h"

/* Fills in the graph's `first_links`. There must be a cell. */
struct plumber_error *place_run(struct plumber_scan *scan);
