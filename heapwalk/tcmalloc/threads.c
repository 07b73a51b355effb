/* tcmalloc's part in telling which threads are inside it, and what they have in hand. */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "heapwalk/tcmalloc/tcmalloc.h"

#define LARGEST_GAP (24 * KIB)
#define MARGIN KIB
/* Enough for the frames of an unwinder. */
#define STACK_DEPTH (16 * KIB)
#define FRAME_SIZE 512 /* the most that one of its own takes */

/* Its locks sleep and wake on a futex, or else yield. Condition variables use another operation. */
static enum evidence weigh_wait(const void *context, const struct thread *thread,
				enum evidence callers)
{
	const int operation = (int)thread->registers.rsi & FUTEX_CMD_MASK;

	if (thread_syscall(thread) == SYS_futex)
		return operation == FUTEX_WAIT || operation == FUTEX_WAKE ? callers : NOT_INSIDE;
	return thread_syscall(thread) == SYS_sched_yield ? callers : NOT_INSIDE;
}

/* Code refers to a table by its start. In all of a large one, chance would find references too. */
static struct range around(uint64_t address)
{
	return (struct range){ address, address + sizeof(struct central_list) };
}

struct plumber_error *tcmalloc_find_code(struct tcmalloc *tcmalloc, const struct module *module)
{
	const struct tables *tables = &tcmalloc->tables;
	const struct range globals[] = {
		tables->size_map,
		around(tables->central.start),
		around(tables->page_heap.start),
		around(tables->root),
		around(tables->totals),
	};
	/* Until 2.17 the entry points have a section of their own, far from the rest. */
	const struct code_clues clues = { .globals = globals,
					  .global_count = ARRAY_SIZE(globals),
					  .largest_gap = LARGEST_GAP,
					  .margin = MARGIN,
					  .scattered = true };
	struct busy *busy = &tcmalloc->slabs.busy;

	busy->weigh_wait = weigh_wait;
	/* Large free spans are in a std::set, which the C++ library rebalances. */
	vec_for_each(other, &tcmalloc->target->modules)
		if (starts_with(base_name(other->path), "libstdc++") ||
		    starts_with(base_name(other->path), "libc++"))
			TRY(ranges_add(&busy->reach, other->range));
	return busy_find_code(busy, module->range, tcmalloc_is_library(module) ? NULL : &clues);
}

static struct plumber_error *note_records(struct tcmalloc *tcmalloc, const void *bytes, size_t size)
{
	for (size_t at = 0; at + WORD <= size; at += WORD) {
		const uint64_t word = load_u64((const char *)bytes + at);

		if (word && may_be_dynamic(tcmalloc, word, 2 * WORD))
			TRY(vec_push(&tcmalloc->on_stacks, word));
	}
	return NULL;
}

/*
 * A large block is known only by its span until malloc returns, and before that the full library
 * may take a stack trace. Its thread is then too far from tcmalloc to be seen as inside.
 */
static struct plumber_error *survey_stack(struct tcmalloc *tcmalloc, const struct stack *stack)
{
	const struct thread *thread = stack->thread;
	const uint64_t tip = align_down(thread->registers.rsp, WORD);
	const uint64_t depth = range_has(stack->range, tip) ? stack->range.end - tip : STACK_DEPTH;
	uint64_t words[STACK_DEPTH / WORD];
	const size_t size = target_read(tcmalloc->target, tip, words, min_u64(depth, STACK_DEPTH));
	size_t outermost = size / WORD;

	while (outermost && !ranges_have(&tcmalloc->slabs.busy.code, words[outermost - 1]))
		outermost--;
	if (!outermost)
		return NULL;
	TRY(note_records(tcmalloc, &thread->registers, sizeof(thread->registers)));
	return note_records(tcmalloc, words, min_u64(size, outermost * WORD + FRAME_SIZE));
}

struct plumber_error *tcmalloc_survey_threads(struct tcmalloc *tcmalloc, const stack_vec *stacks)
{
	TRY(busy_survey(&tcmalloc->slabs.busy));
	vec_for_each(stack, stacks)
		if (stack->thread && !target_overdue(tcmalloc->target))
			TRY(survey_stack(tcmalloc, stack));
	vec_sort(&tcmalloc->slabs.busy.in_flight, compare_keys);
	vec_sort(&tcmalloc->on_stacks, compare_keys);
	return NULL;
}

static bool has_word(const u64_vec *words, uint64_t word)
{
	const size_t upto = vec_count_upto(words, word);

	return word && upto && words->items[upto - 1] == word;
}

bool tcmalloc_in_flight(const struct tcmalloc *tcmalloc, uint64_t word)
{
	return has_word(&tcmalloc->slabs.busy.in_flight, word);
}

bool tcmalloc_span_in_hand(const struct tcmalloc *tcmalloc, uint64_t record, uint64_t first_page)
{
	return tcmalloc_in_flight(tcmalloc, record) || tcmalloc_in_flight(tcmalloc, first_page) ||
	       has_word(&tcmalloc->on_stacks, record);
}
