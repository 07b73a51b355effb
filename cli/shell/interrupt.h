/* Ctrl-C abandons an answer, and leaves the shell running. */
#pragma once

#include "attach/base/basics.h"

void interrupt_catch(void);
bool interrupted(void);
void interrupt_forget(void);

/* A way to a descriptor that Ctrl-C shuts. A long report stops when it sees the error. */
struct valve {
	int fd;
	int errnum; /* of the write that failed, or 0 */
};

/* NULL if memory ran out. Closing the stream leaves the descriptor open. */
FILE *valve_open(struct valve *valve);
