#include "leakscan/texture.h"

#include "leakscan/sieve.h"

#define MOST_SAMPLES 256
#define BYTES_PER_SAMPLE MIB
#define TYPICAL_POINTERS_PER_PAGE 40

struct sampling {
	struct plumber_target *target;
	struct sieve sieve;
	struct texture texture;
};

static void assume_typical(struct texture *texture)
{
	texture->pages++;
	texture->structured_pages++;
	texture->pointers += TYPICAL_POINTERS_PER_PAGE;
}

/* Reading must not bring a page back from swap, nor wait for the program to supply one. */
static bool may_sample(const struct mapping *mapping)
{
	return mapping_is_anonymous(mapping) && !mapping->swapped_bytes &&
	       !(mapping->flags & MAPPING_USER_PAGED);
}

static void sample_page(struct sampling *sampling, const struct mapping *mapping, uint64_t address)
{
	_Alignas(64) uint64_t words[(PAGE + SIEVE_PADDING) / WORD] = { 0 };
	uint64_t kept[PAGE / 64], any = 0;
	bool has_small_number = false;

	if (!may_sample(mapping) || !target_read_all(sampling->target, address, words, PAGE)) {
		assume_typical(&sampling->texture);
		return;
	}
	for (size_t i = 0; i < PAGE / WORD; i++) {
		any |= words[i];
		has_small_number |= words[i] && words[i] < SIEVE_FLOOR;
	}
	/* Where many pages are absent, this may be one of those, and says nothing of the others. */
	if (!any && mapping->private_bytes < range_size(mapping->range) / 8 * 7) {
		assume_typical(&sampling->texture);
		return;
	}
	sieve_mark(&sampling->sieve, (const uint8_t *)words, PAGE, kept);

	const size_t pointers = sieve_count(kept, sieve_kept_words(&sampling->sieve, PAGE));
	sampling->texture.pages++;
	sampling->texture.structured_pages += pointers || has_small_number;
	sampling->texture.pointers += pointers;
}

static uint64_t weight_of(const struct mapping *mapping)
{
	if (!mapping_is_surveyed(mapping))
		return 0;
	return mapping->flags & MAPPING_SHARED ? mapping->resident_bytes : mapping->private_bytes;
}

/* Each mapping gets samples by its weight, at places that fall in step with no pattern. */
static void sample_mappings(struct sampling *sampling)
{
	uint64_t total = 0, passed = 0;

	vec_for_each(mapping, &sampling->target->mappings)
		total += weight_of(mapping);

	const uint64_t stride = max_u64(total / MOST_SAMPLES, BYTES_PER_SAMPLE);
	uint64_t next = stride / 2;
	vec_for_each(mapping, &sampling->target->mappings) {
		const uint64_t pages = range_size(mapping->range) / PAGE;

		for (passed += weight_of(mapping); next < passed; next += stride)
			sample_page(sampling, mapping,
				    mapping->range.start + mix_u64(next) % pages * PAGE);
	}
}

struct texture texture_sample(struct plumber_target *target, unsigned shift)
{
	struct sampling sampling = { .target = target };

	if (succeeded(sieve_init(&sampling.sieve, &target->mappings, (struct range){ 0 }, shift,
				 SIEVE_PORTABLE)))
		sample_mappings(&sampling);
	sieve_free(&sampling.sieve);
	if (!sampling.texture.pages)
		assume_typical(&sampling.texture);
	return sampling.texture;
}
