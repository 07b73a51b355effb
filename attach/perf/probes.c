#include "attach/perf/probes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "attach/base/file.h"
#include "attach/perf/kernel.h"

#define CLOSERS_AT_ONCE 256
#define CLOSER_STACK (256 * KIB)
#define EVENT_ON_RETURN 1 /* in config */
#define LINK_ON_RETURN 1

/* Each close waits out several RCU grace periods, so they are done side by side. */
struct closer {
	struct closer *next;
	pthread_t thread;
	bool lingers;
	size_t count;
	int fds[];
};

static int open_event(const struct probes *probes, const struct perf_source *source,
		      const char *path, uint64_t offset, int program)
{
	AUTO_FREE char *type = read_text(AT_FDCWD, "/sys/bus/event_source/devices/uprobe/type");

	if (!type)
		return -1;

	struct perf_event_attr event = {
		.type = (uint32_t)strtoul(type, NULL, 10),
		.config = source->trigger == PERF_ON_RETURN ? EVENT_ON_RETURN : 0,
		.uprobe_path = (uintptr_t)path,
		.probe_offset = offset,
	};
	AUTO_CLOSE int fd = kernel_open_event(&event, probes->anchor, -1);
	return fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program) < 0 ? -1 : take_fd(&fd);
}

/*
 * An event's breakpoint outlasts its closing by a grace period, and a link's does not. But a
 * link leaves its breakpoint in forked children for as long as it is open.
 */
static int open_link(const struct probes *probes, const struct perf_source *source,
		     const char *path, uint64_t offset, int program)
{
	struct {
		uint32_t program, unused, attach_type, link_flags;
		uint64_t path, offsets, counter_offsets, cookies;
		uint32_t count, flags, pid, padding;
	} link = {
		.program = (uint32_t)program,
		.attach_type = ATTACH_BY_LINK,
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)&offset,
		.count = 1,
		.flags = source->trigger == PERF_ON_RETURN ? LINK_ON_RETURN : 0,
		.pid = (uint32_t)probes->anchor,
	};

	return kernel_bpf(BPF_LINK_CREATE, &link, sizeof(link));
}

static struct plumber_error *cannot_probe(uint64_t address, const char *reason)
{
	return error_new(ERROR_UNSAFE_PROBE, "cannot place a probe at %#" PRIx64 ": %s", address,
			 reason);
}

static struct plumber_error *place(struct probes *probes, struct probe *probe)
{
	struct plumber_target *target = probes->target;
	const struct perf_source *source = &probe->source;
	const struct mapping *code = mappings_find(&target->mappings, source->address);
	const uint32_t kind = MAPPING_FILE | MAPPING_EXECUTE | MAPPING_WRITE | MAPPING_SHARED;
	char path[32];

	if (!code || (code->flags & kind) != (MAPPING_FILE | MAPPING_EXECUTE))
		return cannot_probe(source->address,
				    "only read-only code from a file can have one");

	/* By descriptor, since the name may mean another file here, or none. */
	AUTO_CLOSE const int file = target->ops->open_file(target, code);
	const uint64_t offset = source->address - code->range.start + code->offset;
	if (file < 0)
		return cannot_probe(source->address,
				    "its file cannot be opened; run plumber with sudo");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	TRY(hazards_check(source, file, offset, probes->defences));

	/* Before 6.10, a link saw only one thread. */
	probe->by_link = source->brief && probes->anchor == target->pid &&
			 kernel_version() >= LINUX(6, 10, 0);
	AUTO_CLOSE const int program = recorder_load(probes->recorder, source, probe->by_link);
	if (program < 0)
		return kernel_refused_probe("load a BPF program");
	probe->fd =
		(probe->by_link ? open_link : open_event)(probes, source, path, offset, program);
	if (probe->fd >= 0 || errno == ESRCH) /* the next look at the target will deal with that */
		return NULL;
	/* The former is the kernel's own ENOTSUPP. */
	if (errno == 524 || errno == EOPNOTSUPP || errno == ENOEXEC)
		return cannot_probe(source->address,
				    "the kernel cannot step over that instruction");
	return kernel_refused_probe("place a probe");
}

struct plumber_error *probes_add(struct probes *probes, const struct perf_source *source)
{
	TRY(vec_push(&probes->placed, (struct probe){ .source = *source, .fd = -1 }));

	struct plumber_error *error = place(probes, vec_last(&probes->placed));
	probes->placed.count -= error != NULL;
	return error;
}

static void *close_all(void *argument)
{
	const struct closer *closer = argument;

	for (size_t i = 0; i < closer->count; i++)
		closep(&closer->fds[i]);
	return NULL;
}

static bool start_closer(struct closer *closer)
{
	pthread_attr_t attributes;
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, CLOSER_STACK);
	const bool started = pthread_create(&closer->thread, &attributes, close_all, closer) == 0;
	pthread_attr_destroy(&attributes);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

static void close_soon(struct probes *probes, const struct probe *first, size_t count)
{
	struct closer *closer = calloc(1, sizeof(*closer) + count * sizeof(closer->fds[0]));

	for (size_t i = 0; closer && i < count; i++) {
		closer->fds[closer->count++] = first[i].fd;
		closer->lingers |= !first[i].by_link;
	}
	if (closer && start_closer(closer)) {
		closer->next = probes->closers;
		probes->closers = closer;
		return;
	}
	free(closer);
	for (size_t i = 0; i < count; i++)
		closep(&first[i].fd);
}

void probes_remove(struct probes *probes, uint32_t first_tag, uint32_t last_tag)
{
	struct probe *all = probes->placed.items;
	size_t kept = 0;

	vec_for_each(probe, &probes->placed) {
		const struct probe each = *probe;

		if (each.source.tag < first_tag || each.source.tag > last_tag) {
			*probe = all[kept];
			all[kept++] = each;
		}
	}

	/* The newest first, since callers place the dearest last. */
	const size_t share = (probes->placed.count - kept) / CLOSERS_AT_ONCE + 1;
	while (probes->placed.count > kept) {
		const size_t count = min_u64(share, probes->placed.count - kept);

		probes->placed.count -= count;
		close_soon(probes, all + probes->placed.count, count);
	}
	probes_linger(probes);
}

bool probes_linger(struct probes *probes)
{
	bool lingers = false;

	for (struct closer **link = &probes->closers, *closer; (closer = *link);) {
		if (pthread_tryjoin_np(closer->thread, NULL) == 0) {
			*link = closer->next;
			free(closer);
		} else {
			lingers |= closer->lingers;
			link = &closer->next;
		}
	}
	return lingers;
}

struct plumber_error *probes_replace(struct probes *probes)
{
	vec_for_each(probe, &probes->placed) {
		close_soon(probes, probe, 1);
		probe->fd = -1;
		if (modules_find(&probes->target->modules, probe->source.address))
			TRY(place(probes, probe));
	}
	return NULL;
}

struct plumber_error *probes_review(struct probes *probes, struct defences defences)
{
	const struct defences before = probes->defences;

	probes->defences.seccomp |= defences.seccomp;
	probes->defences.shadow_stack |= defences.shadow_stack;
	if (memcmp(&before, &probes->defences, sizeof(before)) == 0)
		return NULL;
	vec_for_each(probe, &probes->placed) {
		if (probe->source.trigger != PERF_ON_RETURN)
			continue;

		struct plumber_error *error = hazards_of_return(probes->defences, kernel_version());
		if (error)
			probes_remove(probes, 0, UINT32_MAX);
		return error;
	}
	return NULL;
}

void probes_free(struct probes *probes)
{
	probes_remove(probes, 0, UINT32_MAX);
	for (struct closer *closer; (closer = probes->closers);) {
		probes->closers = closer->next;
		pthread_join(closer->thread, NULL);
		free(closer);
	}
	vec_free(&probes->placed);
	recorder_freep(&probes->recorder);
}
