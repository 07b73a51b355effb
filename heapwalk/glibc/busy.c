/*
 * Threads that were stopped inside malloc. Locks do not tell, because the caches and
 * single-threaded programs take none. The program counter does: with no symbols, malloc is the
 * stretch of code that refers to main_arena and mp_.
 */
#include <limits.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>

#include "heapwalk/glibc/glibc.h"

#define CODE_STEP (64 * KIB)
#define CODE_LIMIT (512 * MIB)
#define REFERENCE_SIZE 5 /* a ModRM byte and a displacement */
/* References further apart than this are from different parts of libc. */
#define LARGEST_GAP (16 * KIB)
/* For functions at either end that refer to neither. */
#define MARGIN (2 * KIB)
/* memcpy and the lock functions push at most two words. */
#define LEAF_FRAME_WORDS 3
#define IN_FLIGHT_STACK_WORDS 128
/* How much stack a signal handler may have used, for its frame still to be found. */
#define HANDLER_DEPTH (4 * PAGE)

/* What the processor and the kernel put in a signal frame. */
enum {
	USER_CODE_SEGMENT = 0x33,
	RESUME_FLAG = 1 << 16,
	TRAP_STACK_SEGMENT = 12,
	TRAP_PAGE_FAULT = 14,
	VECTOR_STATE_DISTANCE = 512, /* at most, from the general registers */
};

struct cluster {
	struct range range;
	unsigned references;
};

struct code_search {
	struct range arena, tuning;
	struct cluster current, largest;
};

static void note_reference(struct code_search *search, uint64_t address)
{
	if (address - search->current.range.end > LARGEST_GAP)
		search->current = (struct cluster){ .range.start = address };
	search->current.range.end = address;
	if (++search->current.references > search->largest.references)
		search->largest = search->current;
}

/* An immediate after the displacement moves the operand up by as much as four bytes. */
static bool refers_to(struct range range, uint64_t operand)
{
	return range_has(range, operand) && range_has(range, operand + 4);
}

static void search_code(struct code_search *search, const uint8_t *code, size_t size,
			uint64_t address)
{
	for (size_t i = 0; i + REFERENCE_SIZE <= size; i++) {
		if ((code[i] & 0xc7) != 0x05) /* an operand relative to rip */
			continue;

		const int64_t displacement = (int32_t)load_u32(code + i + 1);
		const uint64_t operand = address + i + REFERENCE_SIZE + (uint64_t)displacement;
		if (refers_to(search->arena, operand) || refers_to(search->tuning, operand))
			note_reference(search, address + i);
	}
}

struct plumber_error *busy_find_code(struct glibc *glibc)
{
	AUTO_FREE uint8_t *code = malloc(CODE_STEP);
	struct code_search search = {
		.arena = { glibc->main_arena, glibc->main_arena + glibc->layout->size },
	};
	struct tuning tuning;
	struct arena main;

	if (!code)
		return error_no_memory();
	if (arena_read(glibc, glibc->main_arena, &main) && tuning_find(glibc, &main, &tuning))
		search.tuning = tuning.range;
	vec_for_each(mapping, &glibc->target->mappings) {
		if (!(mapping->flags & MAPPING_EXECUTE) ||
		    !range_has(glibc->libc, mapping->range.start))
			continue;

		const uint64_t end = min_u64(mapping->range.end, mapping->range.start + CODE_LIMIT);
		for (uint64_t at = mapping->range.start; at < end;) {
			const size_t size =
				target_read(glibc->target, at, code, min_u64(end - at, CODE_STEP));

			search_code(&search, code, size, at);
			at += max_u64(size, PAGE);
		}
	}
	if (search.largest.references)
		glibc->malloc_code = (struct range){ search.largest.range.start - MARGIN,
						     search.largest.range.end + MARGIN };
	return NULL;
}

/* A return address on the stack may be stale, and the deeper it lies the likelier that is. */
enum evidence {
	NOT_INSIDE,
	PERHAPS_INSIDE,
	PROBABLY_INSIDE,
	INSIDE
};

static enum evidence weigh_callers(const struct glibc *glibc, const struct thread *thread)
{
	for (size_t i = 0; i < STACK_TIP_WORDS; i++)
		if (range_has(glibc->malloc_code, thread->stack_tip[i]))
			return i < LEAF_FRAME_WORDS ? PROBABLY_INSIDE : PERHAPS_INSIDE;
	return range_empty(glibc->malloc_code) ? PROBABLY_INSIDE : NOT_INSIDE;
}

static bool uses_arena_lock(const struct glibc *glibc, const struct thread *thread)
{
	const uint64_t lock = thread->registers.rdi;

	return lock == glibc->main_arena ||
	       (may_be_other_arena(lock) && weigh_callers(glibc, thread) != NOT_INSIDE);
}

static enum evidence weigh(const struct glibc *glibc, const struct thread *thread)
{
	if (!range_has(glibc->libc, thread->registers.rip))
		return NOT_INSIDE;

	switch (thread_syscall(thread)) {
	case SYS_futex:
		return uses_arena_lock(glibc, thread) ? INSIDE : NOT_INSIDE;
	case SYS_brk:
	case SYS_mmap:
	case SYS_mremap:
	case SYS_munmap:
	case SYS_mprotect:
	case SYS_madvise:
		return weigh_callers(glibc, thread) != NOT_INSIDE ? INSIDE : NOT_INSIDE;
	default:
		if (thread_syscall(thread) >= 0)
			return NOT_INSIDE;
	}
	return range_has(glibc->malloc_code, thread->registers.rip) ? INSIDE
								    : weigh_callers(glibc, thread);
}

bool busy_thread(const struct glibc *glibc, const struct thread *thread, unsigned round)
{
	static const unsigned patience[] = {
		[PERHAPS_INSIDE] = 24, [PROBABLY_INSIDE] = 256, [INSIDE] = UINT_MAX
	};

	return round < patience[weigh(glibc, thread)];
}

static struct plumber_error *note_words(u64_vec *words, const void *bytes, size_t size)
{
	for (size_t at = 0; at + WORD <= size; at += WORD)
		TRY(vec_push(words, load_u64((const char *)bytes + at)));
	return NULL;
}

static struct plumber_error *note_busy(struct glibc *glibc, const struct thread *thread,
				       enum evidence evidence)
{
	uint64_t stack[IN_FLIGHT_STACK_WORDS];
	const size_t size =
		target_read(glibc->target, thread->registers.rsp - RED_ZONE, stack, sizeof(stack));

	/* What a thread crashed on inside malloc is damage, not work in progress. */
	glibc->unsettled |= evidence >= PROBABLY_INSIDE && !thread->crashed;
	/* A thread that is emptying a fastbin or its tcache has the whole list in hand. */
	glibc->lists_cut = true;

	TRY(note_words(&glibc->in_flight, stack, size));
	TRY(note_words(&glibc->in_flight, &thread->registers, sizeof(thread->registers)));
	return note_words(&glibc->in_flight, thread->vector_state, thread->vector_size);
}

/* A frame names its signal only under SA_SIGINFO, so this goes by the registers. */
static bool is_crash(const greg_t *saved)
{
	/* The trap number outlasts its signal, and a harmless page fault sets the flag too. */
	const bool faulted = (saved[REG_EFL] & RESUME_FLAG) &&
			     saved[REG_TRAPNO] >= TRAP_STACK_SEGMENT &&
			     saved[REG_TRAPNO] <= TRAP_PAGE_FAULT;
	/* A system call leaves its return address in rcx. This one is tgkill. */
	const bool aborted = saved[REG_RCX] == saved[REG_RIP] && saved[REG_RDX] == SIGABRT;

	return faulted || aborted;
}

/* Weighs the thread as the signal found it. The frame may be stale, so weak evidence is none. */
static struct plumber_error *survey_interrupted(struct glibc *glibc, const mcontext_t *context)
{
	const greg_t *saved = context->gregs;
	struct thread thread = { .crashed = is_crash(saved),
				 .registers = { .rip = (uint64_t)saved[REG_RIP],
						.rsp = (uint64_t)saved[REG_RSP],
						.orig_rax = UINT64_MAX } };

	target_read(glibc->target, thread.registers.rsp, thread.stack_tip,
		    sizeof(thread.stack_tip));

	const enum evidence evidence = weigh(glibc, &thread);
	if (evidence < PROBABLY_INSIDE)
		return NULL;
	thread.vector_size = (uint32_t)target_read(glibc->target, (uintptr_t)context->fpregs,
						   thread.vector_state, sizeof(*context->fpregs));
	TRY(note_words(&glibc->in_flight, saved, sizeof(context->gregs)));
	return note_busy(glibc, &thread, evidence);
}

/* A handler that interrupted malloc leaves it in mid-operation for as long as it runs. */
static struct plumber_error *survey_signal_frames(struct glibc *glibc, const struct thread *thread)
{
	const uint64_t start = align_down(thread->registers.rsp, WORD);
	const struct mapping *mapping = mappings_find(&glibc->target->mappings, start);
	uint64_t stack[HANDLER_DEPTH / WORD];

	if (!mapping)
		return NULL;

	const size_t size = target_read(glibc->target, start, stack,
					min_u64(mapping->range.end - start, sizeof(stack)));
	for (size_t at = 0; at + sizeof(mcontext_t) <= size; at += WORD) {
		mcontext_t context;

		if ((uint16_t)stack[at / WORD + REG_CSGSFS] != USER_CODE_SEGMENT)
			continue;
		memcpy(&context, &stack[at / WORD], sizeof(context));
		if ((uintptr_t)context.fpregs - (start + at) <= VECTOR_STATE_DISTANCE)
			TRY(survey_interrupted(glibc, &context));
	}
	return NULL;
}

struct plumber_error *busy_survey(struct glibc *glibc)
{
	/* Weak evidence that has outlasted its rounds of running on is stale. */
	const enum evidence enough = glibc->heap->could_run_on ? PROBABLY_INSIDE : PERHAPS_INSIDE;

	vec_for_each(thread, &glibc->target->threads) {
		const enum evidence evidence = weigh(glibc, thread);

		if (evidence >= enough)
			TRY(note_busy(glibc, thread, evidence));
		if (!target_overdue(glibc->target))
			TRY(survey_signal_frames(glibc, thread));
	}
	return NULL;
}

/* malloc knows a block by its header, which to anyone else is part of the block before. */
void busy_doubt_in_flight(struct glibc *glibc)
{
	struct cells *cells = &glibc->heap->cells;

	vec_for_each(word, &glibc->in_flight) {
		struct cell cell;

		if (cells_find(cells, *word + CHUNK_HEADER, &cell) && cell.start > *word &&
		    cells->kinds[cell.number] == CELL_USED)
			cells->kinds[cell.number] = CELL_UNSURE;
	}
}
