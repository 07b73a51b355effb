/*
 * A thread holds one block on its own stack, moves to another stack, and holds a second there.
 * The scenario is how it moves, and an option says where that stack is: heap, mapping, static
 * or carved. Any command drops both blocks.
 *
 * A carved stack lies in an older frame, so the first block is held below the stack pointer:
 *
 *	high	| the other stack: [second] <- rsp	| frame of carve_and_move()
 *	low	| [first]				| frame of hold_and_move()
 */
#include <ucontext.h>

#include "tests/targets/scenario.h"

#define STACK_SIZE (96 * KIB)

static void (*move)(void *stack);
static void **slots[2];

static NOINLINE void hold_in(size_t index, void **slot)
{
	*slot = truth_alloc("held", SMALL, TRUTH_REACHED);
	slots[index] = slot;
}

static void on_other_stack(void)
{
	void *second;

	hold_in(1, &second);
	stay_here();
}

static void move_by_ucontext(void *stack)
{
#ifdef __GLIBC__
	static ucontext_t from, to;

	REQUIRE(getcontext(&to) == 0);
	to.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = STACK_SIZE };
	makecontext(&to, on_other_stack, 0);
	REQUIRE(swapcontext(&from, &to) == 0);
#endif
}

/* As a fiber library does: the new stack's frames end in a null return address. */
static void move_by_jump(void *stack)
{
	__asm__ volatile("mov %0, %%rsp; xor %%ebp, %%ebp; push %%rbp; jmp *%1"
			 :
			 : "r"((char *)stack + STACK_SIZE), "r"(on_other_stack)
			 : "memory");
}

/* As a runtime that grows stacks does: unwinding leads back through the frame pointer. */
static void move_by_call(void *stack)
{
	__asm__ volatile("mov %0, %%rsp; call *%1"
			 :
			 : "r"((char *)stack + STACK_SIZE), "r"(on_other_stack)
			 : "memory");
}

static void handle(int signal)
{
	on_other_stack();
}

static void move_by_signal(void *stack)
{
	const stack_t alternate = { .ss_sp = stack, .ss_size = STACK_SIZE };
	const struct sigaction action = { .sa_handler = handle, .sa_flags = SA_ONSTACK };

	REQUIRE(sigaltstack(&alternate, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
	raise(SIGUSR1);
}

static NOINLINE void hold_and_move(void *stack)
{
	void *first;

	hold_in(0, &first);
	truth_scrub();
	move(stack);
	abort();
}

static NOINLINE void carve_and_move(void)
{
	_Alignas(16) char stack[STACK_SIZE];

	hold_and_move(stack);
}

static void set_up(void (*how)(void *stack))
{
	static _Alignas(16) char static_stack[STACK_SIZE];

	move = how;
	if (has_option("heap"))
		hold_and_move(alloc_kept(STACK_SIZE));
	if (has_option("mapping"))
		hold_and_move(map_anonymous(STACK_SIZE, MAP_PRIVATE));
	if (has_option("static"))
		hold_and_move(static_stack);
	REQUIRE(has_option("carved"));
	carve_and_move();
}

static void by_ucontext(void)
{
	set_up(move_by_ucontext);
}

static void by_jump(void)
{
	set_up(move_by_jump);
}

static void by_call(void)
{
	set_up(move_by_call);
}

static void by_signal(void)
{
	set_up(move_by_signal);
}

static void obey(const char *command)
{
	for (size_t i = 0; i < COUNT_OF(slots); i++) {
		truth_block("held", *slots[i], TRUTH_LEAKED);
		*slots[i] = NULL;
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ "ucontext", by_ucontext },
		{ "jump", by_jump },
		{ "call", by_call },
		{ "signal", by_signal },
	};

	scenario_run(argv, scenarios, COUNT_OF(scenarios), obey);
}
