/* Hiding a stop from the system call that it interrupted. */
#pragma once

#include "attach/thread.h"

/* Arranges for a call that failed with EINTR only because of the stop to run again. */
void restart_interrupted_call(struct thread *thread);
