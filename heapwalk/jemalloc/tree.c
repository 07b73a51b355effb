/*
 * The radix tree. Its root is a global array, and its leaves are cut from the first base. Each
 * level takes half the bits of a page's number.
 */
#include "heapwalk/jemalloc/jemalloc.h"

#define ADDRESS_BITS 48
#define PROBE_LIMIT 64
#define CANDIDATE_LIMIT 256

static unsigned root_bits(const struct layout *layout)
{
	return (ADDRESS_BITS - layout->page_shift) / 2;
}

/* How much memory one leaf maps. */
static uint64_t leaf_reach(const struct layout *layout)
{
	return UINT64_C(1) << (ADDRESS_BITS - root_bits(layout));
}

static struct range leaf_range(const struct layout *layout, uint64_t leaf)
{
	return (struct range){ leaf, leaf + (leaf_reach(layout) >> layout->page_shift) * WORD };
}

struct range jemalloc_root_range(const struct jemalloc *jemalloc)
{
	return (struct range){ jemalloc->root,
			       jemalloc->root + (WORD << root_bits(&jemalloc->layout)) };
}

/* Other anchors point to small tables, which lie close together or end before a leaf would. */
static bool has_room_for_leaf(const struct jemalloc *jemalloc, const struct anchor *anchor)
{
	const struct range leaf = leaf_range(&jemalloc->layout, anchor->value);

	if (ranges_overlap_size(&jemalloc->first_blocks, leaf) < range_size(leaf))
		return false;
	vec_for_each(other, &jemalloc->anchors)
		if (other->value != leaf.start && range_has(leaf, other->value))
			return false;
	return true;
}

struct root_search {
	struct jemalloc *jemalloc;
	const struct anchor *anchor;
	unsigned probes;
};

/* An entry whose record names the entry's own page also tells which leaf this is. */
static struct plumber_error *probe_entry(void *context, uint64_t address, uint64_t entry)
{
	struct root_search *search = context;
	struct jemalloc *jemalloc = search->jemalloc;
	const struct layout *layout = &jemalloc->layout;
	struct record record;

	if (jemalloc->root || search->probes == PROBE_LIMIT || !entry_record(entry))
		return NULL;
	search->probes++;
	jemalloc->has_leaves |=
		entry > ADDRESS_LIMIT && ranges_have(&jemalloc->metadata, entry_record(entry));
	if (!peek(jemalloc->slabs.heap, entry_record(entry), &record, sizeof(record)) ||
	    record.address - PAGE >= ADDRESS_LIMIT ||
	    record.address % leaf_reach(layout) >> layout->page_shift !=
		    (address - search->anchor->value) / WORD)
		return NULL;
	jemalloc->root = search->anchor->address - record.address / leaf_reach(layout) * WORD;

	const struct range root = jemalloc_root_range(jemalloc);
	if (root.start < jemalloc->module.range.start || root.end > jemalloc->module.range.end)
		jemalloc->root = 0;
	jemalloc->has_leaves |= jemalloc->root != 0;
	return NULL;
}

struct plumber_error *jemalloc_find_root(struct jemalloc *jemalloc)
{
	const size_t candidates = min_u64(jemalloc->anchors.count, CANDIDATE_LIMIT);

	for (size_t i = 0; i < candidates && !jemalloc->root; i++) {
		struct root_search search = { jemalloc, &jemalloc->anchors.items[i], 0 };

		if (has_room_for_leaf(jemalloc, search.anchor))
			TRY(jemalloc_each_word(jemalloc,
					       leaf_range(&jemalloc->layout, search.anchor->value),
					       probe_entry, &search));
	}
	return NULL;
}

struct listing {
	const struct layout *layout;
	run_vec *runs;
	uint64_t leaf, first_page;
};

static struct plumber_error *list_entry(void *context, uint64_t address, uint64_t entry)
{
	const struct listing *listing = context;
	const uint64_t size = layout_page(listing->layout);
	const uint64_t page = listing->first_page + (address - listing->leaf) / WORD * size;
	run_vec *runs = listing->runs;

	if (!entry_record(entry))
		return NULL;
	if (runs->count && entry_record(vec_last(runs)->entry) == entry_record(entry)) {
		vec_last(runs)->range.end = page + size;
		return NULL;
	}
	if (runs->count == SLAB_LIMIT)
		return error_new(
			ERROR_TOO_LARGE,
			"jemalloc has over %u extents, which is more than plumber can hold",
			SLAB_LIMIT);
	return vec_push(runs, (struct run){ { page, page + size }, entry });
}

struct plumber_error *jemalloc_list_runs(const struct jemalloc *jemalloc, run_vec *runs)
{
	const struct layout *layout = &jemalloc->layout;
	CLEANUP(map_free) struct map seen = { 0 };

	vec_for_each(anchor, &jemalloc->anchors) {
		const struct range leaf = leaf_range(layout, anchor->value);
		const uint64_t index = (anchor->address - jemalloc->root) / WORD;

		/* Leaves that overlap could make a small core take for ever. */
		if (!range_has(jemalloc_root_range(jemalloc), anchor->address) ||
		    map_get(&seen, leaf.start / range_size(leaf)) != MAP_ABSENT)
			continue;
		TRY(map_put(&seen, leaf.start / range_size(leaf), 0));
		TRY(jemalloc_each_word(
			jemalloc, leaf, list_entry,
			&(struct listing){ layout, runs, leaf.start, index * leaf_reach(layout) }));
	}
	return NULL;
}

bool jemalloc_has_leaf(const struct jemalloc *jemalloc, uint64_t key, uint64_t leaf)
{
	const uint64_t reach = leaf_reach(&jemalloc->layout);

	if (key % reach)
		return false;

	const uint64_t slot = jemalloc->root + key / reach * WORD;
	const size_t upto = vec_count_upto(&jemalloc->anchors, slot);
	return upto && jemalloc->anchors.items[upto - 1].address == slot &&
	       jemalloc->anchors.items[upto - 1].value == leaf;
}
