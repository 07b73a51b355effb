#pragma once

#include "cli/job.h"
#include "leakscan/explore/top.h"

/* Each block comes with up to `limit` references. */
struct plumber_error *text_print_top(struct job *job, const struct shortlist *blocks,
				     uint64_t limit);
struct plumber_error *json_print_top(struct job *job, const struct shortlist *blocks,
				     uint64_t limit);
