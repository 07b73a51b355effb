/* Language runtimes that keep a heap of their own, which plumber can only treat as roots. */
#pragma once

#include "attach/target.h"

enum runtime {
	RUNTIME_GO,
	RUNTIME_JVM,
	RUNTIME_PYTHON,
	RUNTIME_V8,
	RUNTIMES
};

extern const char *const runtime_names[RUNTIMES];

/* A bit for each runtime in the target. It decides no verdict, so ask only when it is needed. */
unsigned runtimes_find(struct plumber_target *target);
