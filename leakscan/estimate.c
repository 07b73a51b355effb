#include "leakscan/estimate.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"
#include "attach/base/workers.h"
#include "leakscan/link.h"
#include "leakscan/texture.h"

/* Typical figures, from docs/performance.md. The limits are enforced whatever these say. */
#define READ_PER_GIB_ALONE (350 * MILLISECOND)
#define READ_PER_GIB_SHARED (200 * MILLISECOND)
#define WALK_NS_PER_PAGE 300
#define NS_PER_POINTER 2
#define PAUSE_PER_LONE_PAGE (15 * MICROSECOND)
#define PAGE_TABLE_SPAN (2 * MIB)
#define UNALIGNED_SLOWDOWN 12
#define FIXED_PAUSE (MILLISECOND / 2)
#define CELL_BYTES_PER_PAGE 192 /* of the tables that describe its blocks */
#define FIXED_MEMORY MIB

static uint64_t pause_at_rate(const struct workload *workload, uint64_t ns_per_gib)
{
	return FIXED_PAUSE + workload->fixed_pause_ns + workload->bytes / KIB * (ns_per_gib / MIB);
}

static struct plumber_error *check_pause(const struct workload *workload, uint64_t pause,
					 uint64_t max_pause_ns)
{
	if (!workload->pauses || pause <= max_pause_ns)
		return NULL;
	return error_new(
		ERROR_MAX_PAUSE,
		"reading the target's %s would stop it for about %s, over the %s allowed, so "
		"it was left alone; if it can bear that, run again with --max-pause %lus",
		size_text(workload->bytes).text, duration_text(pause).text,
		duration_text(max_pause_ns).text, 2 * pause / SECOND + 1);
}

struct plumber_error *estimate_check_pause(const struct workload *workload, uint64_t ns_per_gib,
					   uint64_t max_pause_ns)
{
	return check_pause(workload, pause_at_rate(workload, ns_per_gib), max_pause_ns);
}

/* From a count in the sample to one in the whole. */
static uint64_t scale_up(const struct workload *workload, struct texture texture, uint64_t sampled)
{
	return workload->bytes / PAGE * sampled / texture.pages;
}

/* A page that is alone in its page table costs as much to find as hundreds of others. */
static uint64_t count_lone_pages(const mapping_vec *mappings)
{
	uint64_t count = 0;

	vec_for_each(mapping, mappings) {
		const uint64_t tables = range_size(mapping->range) / PAGE_TABLE_SPAN;

		if (mapping->private_bytes / PAGE < tables)
			count += mapping->private_bytes / PAGE;
	}
	return count;
}

struct estimate estimate_scan(struct plumber_target *target, const struct workload *workload,
			      const struct plumber_scan_options *options)
{
	if (!workload->pauses)
		return (struct estimate){ 0 };

	const bool unaligned = options->flags & PLUMBER_SCAN_UNALIGNED;
	const bool shared = options->jobs > 1 && workers_available() > 1;
	const unsigned shift = unaligned ? 0 : 3;
	const struct texture texture = texture_sample(target, shift);
	const uint64_t structured = scale_up(workload, texture, texture.structured_pages);
	const uint64_t pointers = scale_up(workload, texture, texture.pointers);
	const uint64_t reading = (shared ? READ_PER_GIB_SHARED : READ_PER_GIB_ALONE) *
				 (unaligned ? UNALIGNED_SLOWDOWN : 1);
	const uint64_t kept_bits = workload->bytes >> shift;

	return (struct estimate){
		.pause_ns = pause_at_rate(workload, reading) + structured * WALK_NS_PER_PAGE +
			    pointers * NS_PER_POINTER +
			    count_lone_pages(&target->mappings) * PAUSE_PER_LONE_PAGE,
		.memory = FIXED_MEMORY + kept_bits / 8 + structured * CELL_BYTES_PER_PAGE +
			  pointers * sizeof(struct link)
	};
}

struct plumber_error *estimate_check_scan(const struct workload *workload, struct estimate estimate,
					  const struct plumber_scan_options *options)
{
	TRY(check_pause(workload, estimate.pause_ns, options->max_pause_ns));
	/* A core comes to no harm from an attempt, and the budget ends one that is too large. */
	if (!workload->pauses || estimate.memory <= options->max_memory)
		return NULL;
	return error_new(ERROR_MAX_MEMORY,
			 "scanning the target's %s would take about %s of memory, over the %s "
			 "allowed, so it was left alone; raise --max-memory if the host can spare "
			 "it, or take a snapshot and scan that elsewhere",
			 size_text(workload->bytes).text, size_text(estimate.memory).text,
			 size_text(options->max_memory).text);
}
