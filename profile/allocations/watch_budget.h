/* The time that the target may spend in probes: it accrues with the clock, up to a limit. */
#pragma once

#include "attach/base/error.h"

struct allowance {
	double share;  /* of the target's time */
	double credit; /* in nanoseconds, as are the rest; negative after overspending */
	double spent;
	double time, full_at; /* not counting what the target spent waiting for a processor */
	uint64_t settled_at;
};

/* It begins full. */
struct allowance allowance_new(double max_overhead, bool exact, uint64_t now);
/* Accounts for the time up to `now`, of which the target had the part `pace`, and lost `cost`. */
void allowance_settle(struct allowance *allowance, uint64_t now, double pace, double cost);
/* What to save up for one burst. */
double allowance_for_burst(const struct allowance *allowance);
/* For an exact one that has run out. */
struct plumber_error *allowance_exceeded(const struct allowance *allowance) RETURNS_ERROR;

/* How much longer work takes when this part of its time goes to probes. */
double slowdown_at(double load);
