/* Refusing, before the target is touched, a scan that would cost more than it may. */
#pragma once

#include "attach/target.h"

struct estimate {
	uint64_t pause_ns; /* of a plain stop */
	uint64_t memory;   /* for the tables that every scan fills */
};

/* `ns_per_gib` is how fast the work under the hold goes through memory. */
struct plumber_error *estimate_check_pause(const struct workload *workload, uint64_t ns_per_gib,
					   uint64_t max_pause_ns);
struct estimate estimate_scan(struct plumber_target *target, const struct workload *workload,
			      const struct plumber_scan_options *options);
struct plumber_error *estimate_check_scan(const struct workload *workload, struct estimate estimate,
					  const struct plumber_scan_options *options);
