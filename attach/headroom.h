/* How much memory plumber can take before anything is squeezed. */
#pragma once

#include <stdint.h>

/* The least of what the host and each of our cgroups have free. */
uint64_t headroom_bytes(void);
/* The same, from a tree that stands in for the root directory. */
uint64_t headroom_under(int root);

struct cgroup_memory {
	uint64_t limit; /* 0 if there is none, or it cannot be seen from here */
	uint64_t used;	/* by all its processes, less the file pages that are first to go */
};

/* The same two figures for the host as a whole. */
struct cgroup_memory host_memory(void);
/* Of the cgroups above the process whose /proc directory is given, the nearest to its limit. */
struct cgroup_memory cgroup_memory_of(int process_dir);
/* The same, from the text of its cgroup file and a stand-in for the root directory. */
struct cgroup_memory cgroup_memory_under(int root, const char *memberships);
/* UINT64_MAX without a limit. */
uint64_t memory_free_in(struct cgroup_memory cgroup);

/* How many more tasks its cgroups allow, likewise in two forms. */
uint64_t cgroup_spare_tasks(int process_dir);
uint64_t cgroup_spare_tasks_under(int root, const char *memberships);
