#include "leakscan/estimate.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"
#include "attach/base/workers.h"

/* Typical figures, from docs/performance.md. The limits are enforced whatever these say. */
#define SWEEP_PER_GIB_ALONE (350 * MILLISECOND)
#define SWEEP_PER_GIB_SHARED (200 * MILLISECOND)
#define UNALIGNED_SLOWDOWN 12
#define FIXED_PAUSE (MILLISECOND / 2)
#define MEMORY_PERCENT 10
#define UNALIGNED_MEMORY_PERCENT 22
#define FIXED_MEMORY MIB

static uint64_t pause_at_rate(const struct workload *workload, uint64_t ns_per_gib)
{
	return FIXED_PAUSE + workload->fixed_pause_ns + workload->bytes / KIB * (ns_per_gib / MIB);
}

static struct plumber_error *check_pause(const struct workload *workload, uint64_t pause,
					 uint64_t max_pause_ns)
{
	if (!workload->pauses || pause <= max_pause_ns)
		return NULL;
	return error_new(
		ERROR_MAX_PAUSE,
		"reading the target's %s would stop it for about %s, over the %s allowed, so "
		"it was left alone; if it can bear that, run again with --max-pause %lus",
		size_text(workload->bytes).text, duration_text(pause).text,
		duration_text(max_pause_ns).text, 2 * pause / SECOND + 1);
}

struct plumber_error *estimate_check_pause(const struct workload *workload, uint64_t ns_per_gib,
					   uint64_t max_pause_ns)
{
	return check_pause(workload, pause_at_rate(workload, ns_per_gib), max_pause_ns);
}

struct estimate estimate_scan(struct plumber_target *target, const struct workload *workload,
			      const struct plumber_scan_options *options)
{
	const bool unaligned = options->flags & PLUMBER_SCAN_UNALIGNED;
	const bool shared = options->jobs > 1 && workers_available() > 1;
	const uint64_t rate = shared ? SWEEP_PER_GIB_SHARED : SWEEP_PER_GIB_ALONE;

	return (struct estimate){
		.pause_ns = pause_at_rate(workload, rate * (unaligned ? UNALIGNED_SLOWDOWN : 1)),
		.memory = FIXED_MEMORY +
			  workload->bytes / 100 *
				  (unaligned ? UNALIGNED_MEMORY_PERCENT : MEMORY_PERCENT)
	};
}

struct plumber_error *estimate_check_scan(const struct workload *workload, struct estimate estimate,
					  const struct plumber_scan_options *options)
{
	TRY(check_pause(workload, estimate.pause_ns, options->max_pause_ns));
	/* A core comes to no harm from an attempt, and the budget ends one that is too large. */
	if (!workload->pauses || estimate.memory <= options->max_memory)
		return NULL;
	return error_new(ERROR_MAX_MEMORY,
			 "scanning the target's %s would take about %s of memory, over the %s "
			 "allowed, so it was left alone; raise --max-memory if the host can spare "
			 "it, or take a snapshot and scan that elsewhere",
			 size_text(workload->bytes).text, size_text(estimate.memory).text,
			 size_text(options->max_memory).text);
}
