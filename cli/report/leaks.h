/* The report of `plumber leaks`. */
#pragma once

#include "cli/diagnosis.h"

#define LEAKED_GROUPS_SHOWN 10

void text_print_leaks(const struct job *job, const struct findings *findings);
void text_print_blocks(const struct job *job);
struct plumber_error *json_print_leaks(const struct job *job, const struct findings *findings);
