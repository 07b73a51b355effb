#include "profile/allocations/watch_budget.h"

#include "attach/base/clock.h"

/* Credit is kept for this long, so that a short rush is seen whole. */
#define SAVING_TIME (2 * SECOND)
#define BURST_PERIOD (300 * MILLISECOND)
/* Costs are estimates, so bursts aim below the limit. */
#define MARGIN 0.75
/* A thread that does little but hit probes gives no sign of how fast it would be without. */
#define SATURATION 0.99
#define NEARLY_SATURATED 0.5

static double limit_of(const struct allowance *allowance)
{
	return allowance->share * (double)SAVING_TIME;
}

struct allowance allowance_new(double max_overhead, bool exact, uint64_t now)
{
	struct allowance allowance = {
		.share = max_overhead / (1 + max_overhead) * (exact ? 1 : MARGIN),
		.settled_at = now,
	};

	allowance.credit = limit_of(&allowance);
	return allowance;
}

void allowance_settle(struct allowance *allowance, uint64_t now, double pace, double cost)
{
	const double time = pace * (double)(now - allowance->settled_at);

	allowance->time += time;
	allowance->spent += cost;
	allowance->credit += allowance->share * time - cost;
	allowance->settled_at = now;
	if (allowance->credit >= limit_of(allowance) || allowance->share >= SATURATION) {
		allowance->credit = limit_of(allowance);
		allowance->full_at = allowance->time;
	}
}

double allowance_for_burst(const struct allowance *allowance)
{
	return allowance->share * (double)BURST_PERIOD;
}

double slowdown_at(double load)
{
	const double bounded = load < SATURATION ? load : SATURATION;

	return bounded / (1 - bounded);
}

struct plumber_error *allowance_exceeded(const struct allowance *allowance)
{
	const double time = allowance->time - allowance->full_at + 1;
	const double load = allowance->share + (limit_of(allowance) - allowance->credit) / time;

	if (load > NEARLY_SATURATED)
		return error_new(ERROR_MAX_OVERHEAD,
				 "seeing every allocation would more than halve the speed of the "
				 "process; allow that with --max-overhead 10000%%");
	return error_new(ERROR_MAX_OVERHEAD,
			 "seeing every allocation would slow the process by about %.1f%%; "
			 "allow that with --max-overhead %.0f%%",
			 100 * slowdown_at(load), 150 * slowdown_at(load) + 1);
}
