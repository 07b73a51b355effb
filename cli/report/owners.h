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

/* Roots look the same in the report of `plumber why`. */
void text_print_root(FILE *out, const struct origin_name *root, bool with_offset);
json_t *json_root(const struct origin_name *root);
