/*
 * Finding mp_, which is near main_arena. Its invariants are weak, so each place that keeps them
 * is scored: on its record of where the main heap starts, and on settings still at their defaults.
 */
#include "heapwalk/glibc/glibc.h"

#define SEARCH_RADIUS (8 * KIB)
#define DEFAULT_TOP_PAD (128 * KIB)
#define DEFAULT_ARENA_TEST 8
#define DEFAULT_MMAP_MAX 65536
#define CONVINCING_SCORE 3

static bool keeps_invariants(const uint8_t *bytes, const struct tuning_layout *layout)
{
	const uint32_t count = load_u32(bytes + layout->n_mmaps);
	const uint32_t fixed_threshold = load_u32(bytes + layout->n_mmaps + 12);
	const uint64_t size = load_u64(bytes + layout->mmapped_mem);
	const uint64_t peak = load_u64(bytes + layout->mmapped_mem + WORD);

	/* A thread may be between updating the count and the size. */
	return fixed_threshold <= 1 && (size | peak) % PAGE == 0 && (size | peak) < ADDRESS_LIMIT &&
	       count <= size / PAGE + 64 && load_u64(bytes + layout->sbrk_base) < ADDRESS_LIMIT;
}

static int score(const struct glibc *glibc, const struct arena *main, const uint8_t *bytes,
		 const struct tuning_layout *layout)
{
	const uint64_t base = load_u64(bytes + layout->sbrk_base);
	const uint64_t end = base + main->system_mem;
	const struct mapping *mapping = mappings_find(&glibc->target->mappings, base);

	return 2 * (main->contiguous && end % PAGE == 0 && base <= main->top && main->top < end) +
	       (mapping && mapping_is_anonymous(mapping)) +
	       (load_u64(bytes + TUNING_TOP_PAD) == DEFAULT_TOP_PAD) +
	       2 * (load_u64(bytes + TUNING_ARENA_TEST) == DEFAULT_ARENA_TEST) +
	       2 * (load_u32(bytes + layout->n_mmaps + 4) == DEFAULT_MMAP_MAX);
}

static struct tuning decode(const uint8_t *bytes, uint64_t address,
			    const struct tuning_layout *layout)
{
	const uint8_t *sbrk_base = bytes + layout->sbrk_base;
	const uint64_t tcache_bins = load_u64(sbrk_base + WORD);
	const uint64_t tcache_bytes = load_u64(sbrk_base + 2 * WORD);

	return (struct tuning){
		.range = { address, address + layout->sbrk_base + WORD },
		.mmapped_count = load_u32(bytes + layout->n_mmaps),
		.mmapped_bytes = load_u64(bytes + layout->mmapped_mem),
		.sbrk_base = load_u64(sbrk_base),
		.tcache_limit = load_u64(sbrk_base + 3 * WORD),
		.has_tcache = tcache_bins - 1 < UINT8_MAX && tcache_bytes > tcache_bins &&
			      tcache_bytes < GIB,
	};
}

bool tuning_find(const struct glibc *glibc, const struct arena *main, struct tuning *tuning)
{
	const struct mapping *data = mappings_find(&glibc->target->mappings, main->address);
	uint8_t bytes[2 * SEARCH_RADIUS];
	int best = CONVINCING_SCORE;

	if (!data)
		return false;

	const uint64_t start =
		main->address - min_u64(main->address - data->range.start, SEARCH_RADIUS);
	const size_t size = target_read(glibc->target, start, bytes, sizeof(bytes));
	for (size_t offset = 0; offset + TUNING_SIZE_LIMIT <= size; offset += WORD) {
		for (const struct tuning_layout *layout = tuning_layouts; layout->n_mmaps;
		     layout++) {
			if (!keeps_invariants(bytes + offset, layout))
				continue;

			const int points = score(glibc, main, bytes + offset, layout);
			if (points > best) {
				best = points;
				*tuning = decode(bytes + offset, start + offset, layout);
			}
		}
	}
	return best > CONVINCING_SCORE;
}
