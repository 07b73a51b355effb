/* Hiding a stop from the system call that it interrupted. */
#pragma once

#include "attach/thread.h"

/* Arranges for a call that failed with EINTR only because of the stop to run again. */
void restart_interrupted_call(struct thread *thread);
/* Whether the kernel is to make the thread's call again when it resumes. */
bool restart_is_due(const struct user_regs_struct *registers);
/* Whether it will do so from a record of the time that is left. */
bool restart_keeps_time(const struct user_regs_struct *registers);
