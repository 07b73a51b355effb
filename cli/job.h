/* What the commands that scan have in common: a target, its scan, and a place for the report. */
#pragma once

#include "attach/base/outfile.h"
#include "cli/options.h"

struct job {
	const struct options *options;
	struct plumber_target *target;
	struct plumber_scan *scan;
	FILE *out;
	struct outfile file;
	bool color;
};

#define JOB_INIT(the_options) ((struct job){ .options = (the_options), .file = OUTFILE_INIT })

/* They are for plumber alone, but a child would inherit them. */
void job_take_precautions(void);

/* False if either is NULL or does not exist. */
bool same_file(const char *a, const char *b);
/* The refusal to write over a file that is to be read. */
struct plumber_error *error_would_replace(const char *input);
/* Gives that refusal if -o names `input`, which may be NULL. */
struct plumber_error *spare_input(const struct options *options, const char *input);
struct plumber_error *open_target(const struct options *options, struct progress *progress,
				  struct plumber_target **target);

/* This comes first, so that no service is stopped for a report that cannot be kept. */
struct plumber_error *job_open_output(struct job *job);
/* Opens the target too, unless the job has one. */
struct plumber_error *job_scan(struct job *job, struct scan_options scan_options);
/* Sees the report safely written. */
struct plumber_error *job_deliver(struct job *job);
void job_close(struct job *job);
