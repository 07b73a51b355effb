#include "heapwalk/jemalloc/cache.h"

/* From 5.3. A cache is a pointer to its other half, and then these. */
struct split_bin {
	uint64_t top, requests;
	uint16_t low_water, full, end;
};

#define LARGEST_CACHED (8 * MIB)
#define OTHER_HALF_WORDS 64
#define OTHER_HALF_REACH PAGE

/* Before 5.3. Those of the small classes come first, and the rest after the other fields. */
struct counted_bin {
	int32_t low_water;
	uint32_t count;
	uint64_t requests, end;
};

#define COUNTED_BINS_OFFSET (2 * WORD)
#define BIN_SIZE_LIMIT (64 * KIB)

static bool read_at(const struct jemalloc *jemalloc, uint64_t address, void *buffer, size_t size)
{
	return peek(jemalloc->slabs.heap, address, buffer, size);
}

static struct range block_around(const struct jemalloc *jemalloc, uint64_t address)
{
	const struct slab *slab = slabs_find(&jemalloc->slabs, address);

	if (!slab || !slab->slots)
		return (struct range){ 0 };

	const uint64_t slot = (address - slab_slot_address(slab, 0)) / slab->stride;
	return slot < slab->slots ? (struct range){ slab_slot_address(slab, slot),
						    slab_slot_address(slab, slot + 1) }
				  : (struct range){ 0 };
}

static bool add_bin(struct cache *cache, struct bin bin)
{
	if (cache->bin_count == BIN_LIMIT || (bin.full | bin.top | bin.end) % WORD ||
	    bin.start < cache->stack.start || bin.start > bin.full || bin.full > bin.top ||
	    bin.top > bin.end || bin.end > cache->stack.end || bin.end - bin.full > BIN_SIZE_LIMIT)
		return false;
	cache->bins[cache->bin_count++] = bin;
	return true;
}

/* The bin of a class that is not cached points elsewhere. */
static void read_split_bins(const struct jemalloc *jemalloc, uint64_t address, uint64_t start,
			    struct cache *cache)
{
	const unsigned count = layout_classes_below(&jemalloc->layout, LARGEST_CACHED + 1);
	struct split_bin bins[BIN_LIMIT];

	if (!read_at(jemalloc, address, bins, count * sizeof(*bins)))
		return;
	for (const struct split_bin *bin = bins; bin < bins + count; bin++) {
		const uint64_t top = bin->top;

		if (!add_bin(cache, (struct bin){ start, top - (uint16_t)(top - bin->full), top,
						  top + (uint16_t)(bin->end - top) }))
			cache->bins[cache->bin_count++] =
				(struct bin){ start, start, start, start };
		start = cache->bins[cache->bin_count - 1].end;
	}
}

/* The other half ends with the stack's address and the cache's. A marker starts the stack. */
static bool read_split(const struct jemalloc *jemalloc, uint64_t address, struct cache *cache)
{
	const size_t arena = jemalloc->layout.release->cache_links / WORD;
	uint64_t other, words[OTHER_HALF_WORDS];
	size_t last = arena + 2;

	if (!read_at(jemalloc, address, &other, sizeof(other)))
		return false;

	const size_t count = target_read(jemalloc->target, other, words, sizeof(words)) / WORD;
	while (last < count && words[last] != address)
		last++;
	if (last >= count)
		return false;
	cache->alive = words[arena];
	cache->stack = block_around(jemalloc, words[last - 1]);
	/* From 5.3.1, metadata_thp puts it among the metadata. */
	if (ranges_have(&jemalloc->metadata, words[last - 1]))
		cache->stack =
			(struct range){ words[last - 1],
					ranges_from(&jemalloc->metadata, words[last - 1])->end };
	read_split_bins(jemalloc, address + WORD, words[last - 1] + WORD, cache);
	cache->state = (struct range){ other, address + WORD +
						      cache->bin_count * sizeof(struct split_bin) };
	return cache->bin_count &&
	       (!cache->alive || ranges_have(&jemalloc->metadata, words[arena]));
}

static void read_counted_bins(const struct jemalloc *jemalloc, uint64_t address, unsigned limit,
			      struct cache *cache)
{
	struct counted_bin bin;

	for (; cache->bin_count < limit && read_at(jemalloc, address, &bin, sizeof(bin));
	     address += sizeof(bin)) {
		const uint64_t start = cache->bin_count ? cache->bins[cache->bin_count - 1].end
							: cache->stack.start;

		if (bin.end == start ||
		    !add_bin(cache,
			     (struct bin){ start, start, bin.end - bin.count * WORD, bin.end }))
			return;
	}
}

static bool read_counted(const struct jemalloc *jemalloc, uint64_t address, struct cache *cache)
{
	const unsigned small = layout_classes_below(&jemalloc->layout,
						    LARGE_PAGES * layout_page(&jemalloc->layout));
	const uint64_t bins = address + COUNTED_BINS_OFFSET;
	const uint64_t arena_field =
		bins + small * sizeof(struct counted_bin) + jemalloc->layout.release->cache_links;
	/* After the arena come a counter, and a byte for each small class. */
	const uint64_t large_bins = align_up(arena_field + WORD + sizeof(uint32_t) + small, WORD);
	struct counted_bin first;
	uint64_t arena;

	if (!read_at(jemalloc, bins, &first, sizeof(first)) ||
	    !read_at(jemalloc, arena_field, &arena, sizeof(arena)) ||
	    (arena && !ranges_have(&jemalloc->metadata, arena)))
		return false;
	cache->alive = arena;
	cache->stack = arena ? block_around(jemalloc, first.end - WORD)
			     : (struct range){ first.end - WORD, ADDRESS_LIMIT };
	read_counted_bins(jemalloc, bins, small, cache);
	if (cache->bin_count < small)
		return false;
	read_counted_bins(jemalloc, large_bins, BIN_LIMIT, cache);
	cache->state = (struct range){ address, large_bins + (cache->bin_count - small) *
								     sizeof(struct counted_bin) };
	return true;
}

bool cache_read(const struct jemalloc *jemalloc, uint64_t address, struct cache *cache)
{
	cache->bin_count = 0;
	return jemalloc->layout.release->cache_style == CACHE_SPLIT
		       ? read_split(jemalloc, address, cache)
		       : read_counted(jemalloc, address, cache);
}

uint64_t cache_suggested_by(const struct jemalloc *jemalloc, uint64_t address, uint64_t word)
{
	if (word % WORD)
		return 0;
	if (jemalloc->layout.release->cache_style == CACHE_SPLIT)
		return word < address && address - word < OTHER_HALF_REACH ? address : 0;
	return slabs_find(&jemalloc->slabs, word)
		       ? address - offsetof(struct counted_bin, end) - COUNTED_BINS_OFFSET
		       : 0;
}
