/* Reports for programs. A field, once released, keeps its name and its meaning. */
#pragma once

#include "cli/job.h"

struct plumber_error *json_print_leaks(const struct job *job);
struct plumber_error *json_print_check(const struct job *job);
struct plumber_error *json_print_snapshot(FILE *out, const struct plumber_target *target,
					  const char *path, uint64_t bytes);
void json_print_error(FILE *out, const struct plumber_error *error);
