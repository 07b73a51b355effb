/* Reports for people. Write errors are left for the caller to find on the stream. */
#pragma once

#include "cli/job.h"

/* The warnings, the target and the pause, with which every report starts. */
void text_print_header(const struct job *job);
void text_print_banner(const struct job *job, const char *banner);

void text_print_leaks(const struct job *job);
void text_print_blocks(const struct job *job);
void text_print_check(const struct job *job);
void text_print_snapshot(FILE *out, const struct plumber_target *target, const char *path,
			 uint64_t bytes);
