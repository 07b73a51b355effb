/* All that the `leaks` report tells besides the scan itself. */
#pragma once

#include "cli/job.h"
#include "leakscan/names/census.h"
#include "leakscan/names/inventory.h"
#include "leakscan/names/suppressions.h"
#include "leakscan/owners/owners.h"

#define LEAKED_GROUPS_SHOWN 10

/* The one line that says which kind of memory trouble this is, and what to type next. */
struct diagnosis {
	const char *code; /* on which scripts depend */
	char *message;
	const char *culprit; /* a type or an owner, or NULL */
	char *next;	     /* a command line */
};

struct findings {
	struct suppressions suppressions;
	struct census census;
	struct diagnosis diagnosis;

	bool has_types, has_owners;
	struct inventory types;
	struct owners owners;
};

/* Scans the job's target, and applies the suppressions. */
struct plumber_error *findings_scan(struct job *job, struct findings *findings);
struct plumber_error *findings_diagnose(const struct job *job, struct findings *findings);
/* Adds the types and the `top` owners. Either is left out if --max-memory has no room for it. */
struct plumber_error *findings_break_down(const struct job *job, size_t top,
					  struct findings *findings);
void findings_free(struct findings *findings);
