/* The one line that says which kind of memory trouble this is, and what to type next. */
#pragma once

#include "cli/job.h"
#include "leakscan/names/census.h"
#include "leakscan/names/suppressions.h"

struct diagnosis {
	const char *code; /* on which scripts depend */
	char *message;
	const char *culprit; /* a type or an owner, or NULL */
	char *next;	     /* a command line */
};

/* All that the `leaks` report tells besides the scan itself. */
struct findings {
	struct suppressions suppressions;
	struct census census;
	struct diagnosis diagnosis;
};

/* Fills in findings->diagnosis from the rest. */
struct plumber_error *diagnose(const struct job *job, struct findings *findings);
void findings_free(struct findings *findings);
