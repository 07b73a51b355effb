/* What makes it unsafe to have a process fork. Each is an ERROR_FORK_UNSAFE that names it. */
#pragma once

#include "attach/live/process.h"

#define unsafe(...) error_new(ERROR_FORK_UNSAFE, __VA_ARGS__)

/* All that can be told while the process runs. It has been measured. */
struct plumber_error *hazards_of_process(const struct process *process);
/* What may differ between threads. `task` is the directory of one, and `status` its file. */
struct plumber_error *hazards_of_task(int task, const char *status);
/* `allowance` is how much the target may copy on write before plumber gives up; 0 for any. */
struct plumber_error *hazards_of_memory(uint64_t private_bytes, uint64_t page_tables, uint64_t room,
					uint64_t *allowance);
/* The soft one of a line of /proc/PID/limits. */
uint64_t process_limit(const struct process *process, const char *name);
