/* The uprobes of one process. */
#pragma once

#include "attach/perf/hazards.h"
#include "attach/perf/recorder.h"

struct probe {
	struct perf_source source;
	int fd;
	bool by_link;
};

struct probes {
	struct plumber_target *target;
	/* The kernel knows the address space by this thread, and only as long as that lives. */
	pid_t anchor;
	struct defences defences;
	struct recorder *recorder; /* NULL before the first probe */
	VEC(struct probe) placed;
	struct closer *closers; /* a list */
};

struct plumber_error *probes_add(struct probes *probes, const struct perf_source *source);
void probes_remove(struct probes *probes, uint32_t first_tag, uint32_t last_tag);
/* See perf_stream_lingers(). */
bool probes_linger(struct probes *probes);
/* Places them all anew, when the anchor has changed. */
struct plumber_error *probes_replace(struct probes *probes);
/* Fails if the target has come to be in danger from those that are in place. */
struct plumber_error *probes_review(struct probes *probes, struct defences defences);
/* Waits until all are gone. */
void probes_free(struct probes *probes);
