/* How much memory plumber can take before anything is squeezed. */
#pragma once

#include <stdint.h>

/* The least of what the host and each of our cgroups have free. */
uint64_t headroom_bytes(void);
/* The same, from a tree that stands in for the root directory. */
uint64_t headroom_under(int root);
