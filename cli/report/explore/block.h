#pragma once

#include "cli/report/explore/rows.h"
#include "leakscan/explore/inspection.h"

struct plumber_error *text_print_inspection(struct job *job, const struct inspection *inspection,
					    const struct listing *listing);
struct plumber_error *json_print_inspection(struct job *job, const struct inspection *inspection,
					    const struct listing *listing);
