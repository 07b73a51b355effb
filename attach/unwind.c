#include "attach/unwind.h"

#include "attach/symbols.h"
#include "attach/unwind_musl.h"

#define FRAME_LIMIT 100000
#define GAP_COUNT_LIMIT 256

struct unwinding {
	struct user_regs_struct registers; /* where libdw starts, or goes on after a gap */
	struct saved_memory memory;
	struct gap gap;
	uint64_t gap_start; /* 0 unless the latest frame is one */
	enum crossing crossing;
	unsigned frames, frames_before_gap;
	uint64_t pc;
	uint64_t highest_read, highest_in_frame, lowest_in_frame;
	bool turned_back;
	frame_vec *list; /* optional */
	struct plumber_error *error;
};

static pid_t list_no_threads(Dwfl *session, void *argument, void **thread_argument)
{
	return 0;
}

static bool get_thread(Dwfl *session, pid_t tid, void *argument, void **thread_argument)
{
	*thread_argument = *(struct unwinding **)argument;
	return true;
}

static bool read_word(Dwfl *session, Dwarf_Addr address, Dwarf_Word *word, void *argument)
{
	struct unwinding *unwinding = *(struct unwinding **)argument;

	unwinding->highest_in_frame = max_u64(unwinding->highest_in_frame, address);
	unwinding->lowest_in_frame = min_u64(unwinding->lowest_in_frame, address);
	*word = unwinding->memory.word_at(unwinding->memory.context, address);
	return true;
}

static bool set_registers(Dwfl_Thread *thread, void *argument)
{
	const struct user_regs_struct *r = &((struct unwinding *)argument)->registers;
	const Dwarf_Word in_dwarf_order[] = { r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi,
					      r->rbp, r->rsp, r->r8,  r->r9,  r->r10, r->r11,
					      r->r12, r->r13, r->r14, r->r15, r->rip };

	return dwfl_thread_state_registers(thread, 0, ARRAY_SIZE(in_dwarf_order), in_dwarf_order);
}

static struct plumber_error *list_frame(const struct unwinding *unwinding)
{
	frame_vec *list = unwinding->list;
	const bool has_called = list->count;

	if (has_called)
		vec_last(list)->end = unwinding->lowest_in_frame;
	/* A return address may lie past the end of the function that made the call. */
	return vec_push(list, (struct frame){ UINT64_MAX, unwinding->pc - has_called });
}

static int visit_frame(Dwfl_Frame *frame, void *argument)
{
	struct unwinding *unwinding = argument;
	const bool is_first = unwinding->frames == unwinding->frames_before_gap;

	if (!dwfl_frame_pc(frame, &unwinding->pc, NULL))
		return DWARF_CB_ABORT;
	/* On one stack, each caller's frame lies above the last. */
	if (unwinding->highest_in_frame && unwinding->highest_in_frame < unwinding->highest_read)
		unwinding->turned_back = true;
	unwinding->highest_read = max_u64(unwinding->highest_read, unwinding->highest_in_frame);
	if (unwinding->turned_back ||
	    (unwinding->list && (unwinding->error = list_frame(unwinding))))
		return DWARF_CB_ABORT;
	if (gap_has_code(&unwinding->gap, unwinding->pc - !is_first))
		unwinding->gap_start =
			is_first ? unwinding->registers.rsp : unwinding->highest_in_frame;
	unwinding->highest_in_frame = 0;
	unwinding->lowest_in_frame = UINT64_MAX;
	return unwinding->gap_start || ++unwinding->frames > FRAME_LIMIT ? DWARF_CB_ABORT
									 : DWARF_CB_OK;
}

/* glibc's clone and clone3 call the thread's function, and pass its result to exit. */
static bool returns_into_clone(struct plumber_target *target, uint64_t pc)
{
	static const uint8_t move_rax_to_rdi[] = { 0x48, 0x89, 0xc7 };
	uint8_t code[2 + sizeof(move_rax_to_rdi)];

	return target_read_all(target, pc - 2, code, sizeof(code)) && code[0] == 0xff &&
	       (code[1] & 0xf8) == 0xd0 && /* a call through a register */
	       memcmp(code + 2, move_rax_to_rdi, sizeof(move_rax_to_rdi)) == 0;
}

/* NULL if libdw cannot unwind this target. */
static Dwfl *attached_session(struct plumber_target *target)
{
	static const Dwfl_Thread_Callbacks callbacks = {
		.next_thread = list_no_threads,
		.get_thread = get_thread,
		.memory_read = read_word,
		.set_initial_registers = set_registers,
	};
	Dwfl *session = symbols_session(target);

	/* A session is attached once and for good, so it is told where to find the current work. */
	if (!session || (dwfl_pid(session) < 0 &&
			 !dwfl_attach_state(session, NULL, 1, &callbacks, &target->unwinding)))
		return NULL;
	return session;
}

/* Returns whether there are more frames to follow. */
static bool cross_gap(struct unwinding *unwinding)
{
	struct user_regs_struct *registers = &unwinding->registers;
	struct foothold foothold = { .sp = unwinding->gap_start, .bp = registers->rbp };

	unwinding->gap_start = 0;
	unwinding->frames_before_gap = unwinding->frames;
	unwinding->crossing = gap_cross(&unwinding->gap, &foothold);
	if (unwinding->crossing != CROSSING_TO_CALLER)
		return false;
	*registers = (struct user_regs_struct){ .rip = foothold.pc,
						.rsp = foothold.sp,
						.rbp = foothold.bp };
	unwinding->lowest_in_frame = unwinding->highest_in_frame = unwinding->gap.end;
	return true;
}

static int follow_frames(struct plumber_target *target, Dwfl *session, struct unwinding *unwinding)
{
	unsigned gaps = 0;
	int result;

	unwinding->gap =
		(struct gap){ .target = target, .session = session, .memory = unwinding->memory };
	target->unwinding = unwinding;
	do
		result = dwfl_getthread_frames(session, 1, visit_frame, unwinding);
	while (unwinding->gap_start && gaps++ < GAP_COUNT_LIMIT && cross_gap(unwinding));
	target->unwinding = NULL;
	return result;
}

struct plumber_error *unwind_frames(struct plumber_target *target, const struct thread *thread,
				    struct saved_memory memory, frame_vec *frames)
{
	struct unwinding unwinding = { .registers = thread->registers,
				       .memory = memory,
				       .list = frames };
	Dwfl *session = attached_session(target);

	if (session && thread->has_registers)
		follow_frames(target, session, &unwinding);
	return unwinding.error;
}

enum unwind_end unwind_thread(struct plumber_target *target, const struct thread *thread,
			      struct saved_memory memory)
{
	struct unwinding unwinding = { .registers = thread->registers, .memory = memory };
	Dwfl *session = attached_session(target);

	if (!session)
		return UNWIND_NO_FILE;

	const int result = follow_frames(target, session, &unwinding);
	if (unwinding.crossing == CROSSING_TO_THREAD_START)
		return UNWIND_GUESSED;
	/* An old _start has no call frame information, so arriving there counts as a failure. */
	if (!unwinding.turned_back && (returns_into_entry(target, unwinding.pc) ||
				       (result == 0 && returns_into_clone(target, unwinding.pc))))
		return UNWIND_AT_THREAD_START;
	vec_for_each(module, &target->modules)
		if (!dwfl_addrmodule(session, module->range.start))
			return UNWIND_NO_FILE;
	return UNWIND_ELSEWHERE;
}
