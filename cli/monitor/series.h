/* A history, folded into one series for each run of each process. */
#pragma once

#include "cli/monitor/sample.h"

struct point {
	time_t time;
	double bytes;
};

/* A straight line through points that may hold outliers. */
struct trend {
	bool known; /* there were enough points, far enough apart in time */
	double bytes_per_second;
	bool grows; /* the rise stands out from the noise */
};

/* One quantity over time. A long one is thinned, so that its memory is bounded. */
struct curve {
	VEC(struct point) points; /* in order of time */
	struct trend trend;
};

enum measure {
	MEASURE_RSS,
	MEASURE_ALLOCATED,
	MEASURE_LEAKED, /* less what is suppressed */
	MEASURE_MAYBE_LEAKED,
	MEASURE_REACHED,
	MEASURE_FREE_RESIDENT,
	MEASURES,
};

struct item_curve {
	enum item_kind kind;
	uint64_t key;
	char *name;
	char *id; /* a group's, or NULL */
	enum plumber_state state;
	struct curve curve;
};

struct series {
	uint64_t process_key;
	char *service, *host, *exe;
	pid_t pid;
	time_t started, first, last;
	uint64_t samples;    /* that gave a result */
	uint64_t incomplete; /* of those; they are on no curve but that of the RSS */
	struct curve curves[MEASURES];
	VEC(struct item_curve) items; /* those that grow fastest first */

	/* As last recorded, or as the user gave it. 0 if unknown. */
	uint64_t limit;
	time_t limit_reached; /* when, at this rate; 0 for never */
};

struct history {
	VEC(struct series) series; /* by service, and then the latest first */
	/* The latest sample of each service's largest process, for the first so many services. */
	VEC(struct sample) latest;
	uint64_t failures;    /* lines of scans that gave no result */
	warning_vec warnings; /* about the files, such as torn lines */
};

struct history_query {
	/* Each is read with its rotations. "-" is standard input. */
	const char *const *paths;
	size_t path_count;
	time_t since, until; /* 0 for no bound */
	const char *service; /* or NULL for all */
	uint64_t limit;	     /* or 0 for the one recorded */
};

struct plumber_error *history_load(const struct history_query *query, struct history *history);
/* Accepts a zeroed history. */
void history_free(struct history *history);
