/*
 * Version 3's page map: a table with a submap for each 512 MiB, in which each slice of a page
 * points to the page's record. Of a very long page, only the first slices do.
 */
#include "heapwalk/mimalloc/mimalloc.h"

#define SUBMAP_SLICES 8192
#define SUBMAP_SPAN (SUBMAP_SLICES * SLICE)
#define TABLE_SIZE (ADDRESS_LIMIT / SUBMAP_SPAN * WORD)

/* In a page's origin, after the arena. */
enum {
	ORIGIN_FIRST_SLICE = 8,
	ORIGIN_SLICES = 12,
	ORIGIN_KIND = 16,
};

/* The submap for address 0 follows the table, which is sized for 47 bits or for 48. */
static bool has_table_at(const struct mimalloc *mi, uint64_t map, uint64_t submaps)
{
	const uint64_t size = peek_word(mi, map + submaps) - map - align_up(submaps, PAGE);

	return size == TABLE_SIZE || size == 2 * TABLE_SIZE;
}

bool mim_page_map_is_at(const struct mimalloc *mi, uint64_t address)
{
	for (const struct layout *layout = mim_layouts; layout->version; layout++)
		if (!layout->heap && has_table_at(mi, address, layout->map.submaps))
			return true;
	return false;
}

/* Goes through the map in address order, wherever there are mappings. */
struct cursor {
	const struct mimalloc *mi;
	const struct layout *layout;
	size_t mapping;
	uint64_t address, submap;
	uint64_t records[SUBMAP_SLICES];
	struct slice_arena arena; /* the last one met */
};

static bool next_submap(struct cursor *cursor)
{
	const struct mimalloc *mi = cursor->mi;
	const mapping_vec *mappings = &mi->target->mappings;

	for (; cursor->mapping < mappings->count; cursor->mapping++) {
		const struct mapping *mapping = &mappings->items[cursor->mapping];
		uint64_t at =
			max_u64(cursor->address, align_down(mapping->range.start, SUBMAP_SPAN));

		for (; (mapping->flags & MAPPING_READ) &&
		       at < min_u64(mapping->range.end, ADDRESS_LIMIT);
		     at += SUBMAP_SPAN) {
			cursor->submap = peek_word(mi, mi->page_map + cursor->layout->map.submaps +
							       at / SUBMAP_SPAN * WORD);
			cursor->address = at + SUBMAP_SPAN;
			if (cursor->submap && peek(mi->heap, cursor->submap, cursor->records,
						   sizeof(cursor->records)))
				return true;
		}
	}
	return false;
}

static uint64_t slice_address(const struct cursor *cursor, size_t index)
{
	return cursor->address - SUBMAP_SPAN + index * SLICE;
}

/* In 3.0, address 0 has an empty page, for free(NULL). */
static bool begins_page(const struct cursor *cursor, size_t index, uint64_t *last)
{
	const uint64_t record = cursor->records[index];

	if (!record || record == *last || !slice_address(cursor, index))
		return false;
	*last = record;
	return true;
}

struct mapped_page {
	struct page page;
	struct range run;
	uint64_t arena; /* 0 if it is mapped by itself */
};

static bool read_page(struct cursor *cursor, size_t index, struct mapped_page *found)
{
	const struct layout *layout = cursor->layout;
	const uint64_t address = cursor->records[index];
	uint8_t record[RECORD_LIMIT];
	const uint8_t *origin = record + layout->page->origin;
	struct page *page = &found->page;

	if (!peek(cursor->mi->heap, address, record, layout->page->size) ||
	    !mim_page_decode(layout->page, record, address, (struct range){ 0 }, page))
		return false;

	const uint64_t end = page->start + page->reserved * page->block_size;
	found->arena =
		load_u32(origin + ORIGIN_KIND) == layout->map.arena_kind ? load_u64(origin) : 0;
	if (found->arena) {
		if (found->arena != cursor->arena.record &&
		    !mim_slice_arena_read(cursor->mi, &layout->map, found->arena, &cursor->arena))
			return false;
		found->run.start =
			cursor->arena.range.start + load_u32(origin + ORIGIN_FIRST_SLICE) * SLICE;
		found->run.end =
			min_u64(found->run.start + load_u32(origin + ORIGIN_SLICES) * SLICE,
				cursor->arena.range.end);
	} else {
		/* Its origin is then the start of its mapping, which holds the record too. */
		if (address - load_u64(origin) > ADDRESS_LIMIT || address >= page->start ||
		    !load_u64(origin))
			return false;
		found->run = (struct range){ align_down(page->start, PAGE), align_up(end, PAGE) };
	}
	return found->run.start <= page->start && end <= found->run.end && page->start < end &&
	       page->start - slice_address(cursor, index) <= SLICE;
}

/* For an entry that leads to no page. Where entries go stale, a record heads its own page. */
static bool is_stale(const struct cursor *cursor, size_t index)
{
	return cursor->layout->map.stale_entries &&
	       cursor->records[index] < slice_address(cursor, index);
}

struct trial mim_page_map_try(const struct mimalloc *mi, const struct layout *layout)
{
	struct cursor cursor = { .mi = mi, .layout = layout };
	struct trial trial = { 0 };
	uint64_t last = 0;

	if (!has_table_at(mi, mi->page_map, layout->map.submaps))
		return trial;
	while (trial.fit + trial.misfit < TRIAL_PAGES && next_submap(&cursor)) {
		for (size_t i = 0; i < SUBMAP_SLICES && trial.fit + trial.misfit < TRIAL_PAGES;
		     i++) {
			struct mapped_page found;

			if (!begins_page(&cursor, i, &last))
				continue;
			if (read_page(&cursor, i, &found) &&
			    mim_page_lists_fit(mi, layout->page, &found.page))
				trial.fit++;
			else if (!is_stale(&cursor, i))
				trial.misfit++;
		}
	}
	return trial;
}

static struct plumber_error *own(struct mimalloc *mi, uint64_t start, uint64_t size)
{
	return ranges_add(&mi->heap->owned, (struct range){ start, start + size });
}

static struct plumber_error *add_page(struct mimalloc *mi, const struct mapped_page *found,
				      u64_vec *arenas, range_vec *taken)
{
	const uint64_t header = align_down(found->page.lists.record, PAGE);

	if (!found->arena && header < found->run.start)
		TRY(add_run(mi, (struct range){ header, header + PAGE }, CELL_INTERNAL));
	if (found->arena && (!arenas->count || *vec_last(arenas) != found->arena))
		TRY(vec_push(arenas, found->arena));
	TRY(ranges_add(taken, found->run));
	return mim_page_add(mi, &found->page, found->run);
}

struct plumber_error *mim_page_map_survey(struct mimalloc *mi)
{
	struct cursor cursor = { .mi = mi, .layout = mi->layout };
	AUTO_VEC u64_vec arenas = { 0 };
	AUTO_VEC range_vec taken = { 0 };
	uint64_t last = 0;

	TRY(own(mi, mi->page_map,
		peek_word(mi, mi->page_map + mi->layout->map.submaps) - mi->page_map));
	while (next_submap(&cursor) && !target_overdue(mi->target)) {
		TRY(own(mi, cursor.submap, sizeof(cursor.records)));
		for (size_t i = 0; i < SUBMAP_SLICES; i++) {
			struct mapped_page found;

			if (!begins_page(&cursor, i, &last))
				continue;
			/* Memory that no page claims is a root, in an arena or out of one. */
			if (read_page(&cursor, i, &found))
				TRY(add_page(mi, &found, &arenas, &taken));
			else if (!is_stale(&cursor, i))
				TRY(report_bad_record(mi, slice_address(&cursor, i)));
		}
	}
	ranges_normalise(&taken);
	return mim_slice_arenas_survey(mi, &arenas, &taken);
}
