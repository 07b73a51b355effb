/* Which pages of a process can hold something that it stored. */
#include <errno.h>

#include "attach/live/pagemap.h"
#include "attach/live/process.h"

/* One pass over the page tables both finds the pages and counts those that are resident. */
static struct plumber_error *find_pages(const struct process *process,
					const struct mapping *mapping, range_vec *found,
					struct residency *residency)
{
	const bool shared = mapping->flags & MAPPING_SHARED;
	CLEANUP(page_census_free) struct page_census census = { 0 };

	TRY((process->has_pagemap_scan ? pagemap_scan : pagemap_find)(
		process->pagemap, mapping->range, shared ? PAGES_MAPPED : PAGES_PRIVATE, found,
		&census));
	if (mapping->flags & MAPPING_HUGETLB)
		return NULL;
	if (census.doubtful.count)
		TRY(page_census_drop_zero_pages(&census,
						mapping->private_bytes - mapping->swapped_bytes));
	residency->figures[shared ? FIGURE_SHARED : FIGURE_FILES] += census.file_bytes;
	return ranges_add_clipped(&residency->anonymous, &census.anonymous, mapping->range);
}

/* A shared page can hold data and yet be absent from this process. The object knows. */
static struct plumber_error *survey_object(int fd, const struct mapping *mapping,
					   struct content *content)
{
	const uint64_t base = mapping->range.start - mapping->offset;

	for (uint64_t at = mapping->range.start; at < mapping->range.end;) {
		const off_t data = lseek(fd, (off_t)(at - base), SEEK_DATA);

		if (data < 0 && errno == ENXIO)
			break;

		const off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
		if (hole <= data)
			return ranges_add(&content->omitted,
					  (struct range){ at, mapping->range.end });

		const struct range run = { max_u64(at, align_down(base + (uint64_t)data, PAGE)),
					   align_up(base + (uint64_t)hole, PAGE) };
		TRY(ranges_add(&content->written, range_overlap(run, mapping->range)));
		at = run.end;
	}
	return NULL;
}

/*
 * Without the object, only the pages that the process has mapped are safe to read. The others
 * hold none of its pointers, unless a parent wrote them or they have been swapped out.
 */
static struct plumber_error *survey_mapped_pages(const struct process *process,
						 const struct mapping *mapping,
						 const range_vec *mapped, struct content *content)
{
	uint64_t at = mapping->range.start;
	const bool doubt = process->forked || mapping->swapped_bytes;

	vec_for_each(run, mapped) {
		if (doubt)
			TRY(ranges_add(&content->omitted, (struct range){ at, run->start }));
		TRY(ranges_add(&content->written, *run));
		at = run->end;
	}
	return doubt ? ranges_add(&content->omitted, (struct range){ at, mapping->range.end })
		     : NULL;
}

struct plumber_error *survey_mapping(struct plumber_target *target, const struct mapping *mapping,
				     struct content *content)
{
	const struct process *process = process_of(target);
	AUTO_VEC range_vec mapped = { 0 };

	if (!(mapping->flags & MAPPING_SHARED) && strcmp(mapping->path, "[vdso]") != 0)
		return find_pages(process, mapping, &content->written, &content->residency);
	TRY(find_pages(process, mapping, &mapped, &content->residency));
	if (!(mapping->flags & MAPPING_SHARED))
		return NULL;
	/* memfd_secret: not even the kernel can read it. */
	if (strcmp(mapping->path, "/secretmem") == 0)
		return ranges_add(&content->omitted, mapping->range);

	AUTO_CLOSE const int fd = backing_open(target, mapping);
	return fd >= 0 ? survey_object(fd, mapping, content)
		       : survey_mapped_pages(process, mapping, &mapped, content);
}
