/* Refusing, before the target is touched, a scan that would cost more than it may. */
#pragma once

#include "attach/target.h"

/* `ns_per_gib` is how fast the work under the hold goes through memory. */
struct plumber_error *estimate_check_pause(const struct workload *workload, uint64_t ns_per_gib,
					   uint64_t max_pause_ns);
/* What the tables that are filled during the pause usually take. */
uint64_t estimate_memory(const struct workload *workload,
			 const struct plumber_scan_options *options);
struct plumber_error *estimate_check_scan(const struct workload *workload,
					  const struct plumber_scan_options *options);
