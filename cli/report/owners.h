/* The report of `plumber owners`. */
#pragma once

#include "cli/job.h"
#include "cli/report/json_stream.h"
#include "leakscan/owners/owners.h"

void text_print_owners(const struct job *job, const struct owners *owners);
struct plumber_error *json_print_owners(const struct job *job, const struct owners *owners);

json_t *json_holding(const struct holding *holding);
/* Without what it holds. */
json_t *json_holding_brief(const struct holding *holding);
