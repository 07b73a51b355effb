/*
 * Fuzzes the heap walker, and the scan above it, on a process that the input describes. Only the
 * words that are not zero are listed, so that every mutation hits one that means something.
 */
#include "tests/fuzz/fuzz.h"

#define KIND_SHIFT 56
#define MAPPING_LIMIT 64
#define MAPPING_SIZE_LIMIT (256 * MIB)
/* Zeros cost an input nothing here, but a module's are all searched. */
#define FILE_SIZE_LIMIT (64 * KIB)
#define THREAD_LIMIT 8

/* The top byte of a key. Sorted by key, the words come first. */
enum kind {
	KIND_WORD,    /* address; its value */
	KIND_MAPPING, /* start, plus flags; size */
	KIND_THREAD,  /* fs_base; rsp */
	KIND_PC,      /* rip of every thread; its system call */
	KIND_OPTIONS, /* whether to locate damage; the scan's flags */
};

struct entry {
	uint64_t key, value;
};

struct model {
	struct plumber_target target;
	VEC(struct entry) entries;
	uint64_t scan_flags;
	bool locate_damage;
};

/* The first word at or after `address`, which may be an entry of another kind, or the end. */
static const struct entry *first_from(const struct model *model, uint64_t address)
{
	return model->entries.items + vec_count_upto(&model->entries, address - 1);
}

static size_t model_read(struct plumber_target *target, const struct mapping *mapping,
			 uint64_t address, void *buffer, size_t size)
{
	const struct model *model = (const struct model *)target;
	const struct range wanted = { address, address + size };

	memset(buffer, 0, size);
	for (const struct entry *word = first_from(model, align_down(address, WORD));
	     word <= vec_last(&model->entries) && word->key < wanted.end; word++) {
		const struct range part =
			range_overlap((struct range){ word->key, word->key + WORD }, wanted);

		memcpy((char *)buffer + (part.start - address),
		       (const char *)&word->value + (part.start - word->key), range_size(part));
	}
	return size;
}

static struct plumber_error *model_survey(struct plumber_target *target,
					  const struct mapping *mapping, struct content *content)
{
	const struct model *model = (const struct model *)target;

	for (const struct entry *word = first_from(model, mapping->range.start);
	     word <= vec_last(&model->entries) && word->key < mapping->range.end;) {
		const uint64_t page = align_down(word->key, PAGE);

		TRY(ranges_add(&content->written, (struct range){ page, page + PAGE }));
		word = first_from(model, page + PAGE);
	}
	return NULL;
}

static int model_open_file(struct plumber_target *target, const struct mapping *mapping)
{
	return -1;
}

static struct plumber_error *model_measure(struct plumber_target *target, struct workload *workload)
{
	*workload = (struct workload){ 0 };
	return NULL;
}

static void model_close(struct plumber_target *target)
{
	vec_free(&((struct model *)target)->entries);
}

static const struct target_ops model_ops = {
	.capture = "core",
	.read = model_read,
	.survey = model_survey,
	.open_file = model_open_file,
	.measure = model_measure,
	.close = model_close,
};

/* Every file is the C library. */
static struct plumber_error *add_mapping(mapping_vec *mappings, uint64_t start_and_flags,
					 uint64_t size)
{
	const struct mapping *previous = mappings->count ? vec_last(mappings) : NULL;
	const uint64_t start = align_down(start_and_flags, PAGE);
	const uint64_t limit =
		start_and_flags & MAPPING_FILE ? FILE_SIZE_LIMIT : MAPPING_SIZE_LIMIT;
	struct mapping mapping = {
		.range = { start, start + align_down(min_u64(size, limit), PAGE) },
		.flags = (uint32_t)(start_and_flags % PAGE),
		.offset = previous && (previous->flags & MAPPING_FILE) ? PAGE : 0,
	};

	if (mappings->count == MAPPING_LIMIT || range_empty(mapping.range) ||
	    mapping.range.end > ADDRESS_LIMIT || start < (previous ? previous->range.end : PAGE))
		return NULL;
	TRY(vec_push(mappings, mapping));
	vec_last(mappings)->path = strdup(mapping.flags & MAPPING_FILE ? "/lib/libc.so.6" : "");
	return vec_last(mappings)->path ? NULL : error_no_memory();
}

static struct plumber_error *add_thread(struct plumber_target *target, uint64_t descriptor,
					uint64_t stack_pointer)
{
	struct thread thread = { .tid = (pid_t)target->threads.count + 1,
				 .has_registers = true,
				 .registers = { .fs_base = descriptor, .rsp = stack_pointer } };

	target_read(target, stack_pointer, thread.stack_tip, sizeof(thread.stack_tip));
	return target->threads.count < THREAD_LIMIT ? vec_push(&target->threads, thread) : NULL;
}

static struct plumber_error *apply(struct model *model, const struct entry *entry)
{
	const uint64_t operand = entry->key % (UINT64_C(1) << KIND_SHIFT);

	switch (entry->key >> KIND_SHIFT) {
	case KIND_MAPPING:
		return add_mapping(&model->target.mappings, operand, entry->value);
	case KIND_THREAD:
		return add_thread(&model->target, operand, entry->value);
	case KIND_PC:
		vec_for_each(thread, &model->target.threads) {
			thread->registers.rip = operand;
			thread->registers.orig_rax = entry->value;
		}
		return NULL;
	case KIND_OPTIONS:
		model->locate_damage = operand;
		model->scan_flags = entry->value & (PLUMBER_SCAN_STRICT | PLUMBER_SCAN_UNALIGNED);
		return NULL;
	default:
		return NULL;
	}
}

static struct plumber_error *build(struct model *model, const uint8_t *data, size_t size)
{
	for (size_t at = 0; at + sizeof(struct entry) <= size; at += sizeof(struct entry))
		TRY(vec_push(&model->entries,
			     (struct entry){ load_u64(data + at), load_u64(data + at + WORD) }));
	vec_sort(&model->entries, compare_keys);
	vec_for_each(entry, &model->entries)
		TRY(apply(model, entry));
	return modules_update(&model->target);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct model *model = calloc(1, sizeof(*model));

	FUZZ_ASSERT(model);
	model->target.ops = &model_ops;
	if (accepted(build(model, data, size)) && model->target.threads.count)
		fuzz_scan(&model->target, model->scan_flags, model->locate_damage);
	plumber_target_close(&model->target);
	return 0;
}

/* What goes wrong in real heaps: sizes a little off, and links to the wrong chunk. */
static void disturb(struct entry *entry, const struct entry *other, uint64_t *state)
{
	const uint64_t nudge = (random_below(state, 9) - 4) * WORD;

	switch (random_below(state, 8)) {
	case 0:
		entry->value += nudge;
		break;
	case 1:
		entry->value ^= UINT64_C(1) << random_below(state, random_below(state, 2) ? 3 : 64);
		break;
	case 2:
		entry->value = other->value;
		break;
	case 3:
		entry->value = other->key + nudge;
		break;
	case 4: /* as safe-linking writes it */
		entry->value = (other->key + nudge) ^ (entry->key >> 12);
		break;
	case 5:
		entry->value = random_below(state, 3) - 1;
		break;
	case 6:
		entry->key += nudge;
		break;
	default:
		LLVMFuzzerMutate((uint8_t *)&entry->value, WORD, WORD);
	}
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	const size_t count = size / sizeof(struct entry);
	struct entry entry, other;
	uint64_t state = seed;

	if (!count || random_below(&state, 64) == 0)
		return LLVMFuzzerMutate(data, size, max_size);

	/* The seeds are in address order, so a near entry tends to be of the same structure. */
	size_t index = random_below(&state, count);
	const size_t other_index =
		(index + random_below(&state, random_below(&state, 2) ? 16 : count)) % count;
	memcpy(&entry, data + index * sizeof(entry), sizeof(entry));
	memcpy(&other, data + other_index * sizeof(entry), sizeof(entry));
	if (random_below(&state, 8) == 0 && (count + 1) * sizeof(entry) <= max_size) {
		entry.key += (random_below(&state, 16) + 1) * WORD;
		index = count;
		size = (count + 1) * sizeof(entry);
	}
	disturb(&entry, &other, &state);
	memcpy(data + index * sizeof(entry), &entry, sizeof(entry));
	return size;
}
