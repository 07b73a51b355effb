#pragma once

#include "heapwalk/allocator.h"

extern const struct allocator musl_allocator;
