/*
 * A library whose calls and times are known. glibc's LD_PROFILE confuses functions within 32
 * bytes of each other, so each has a line of its own.
 */
#define FUNCTION __attribute__((noinline, used, aligned(64)))

#ifndef SEED
#define SEED 1
#endif

void calls_round(void (*back)(void));
void calls_exported(void);
void calls_work(long steps);
void calls_heavy(long steps);
void calls_light(long steps);
void calls_recurse(int depth, long steps);
int calls_table_sum(void);
void calls_chosen(void);

static volatile long sink;

static inline __attribute__((always_inline)) void spin(long steps)
{
	for (long i = 0, value = 3; i < steps; i++)
		__asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(value) : : "cc");
}

static FUNCTION void unexported(void)
{
	sink += SEED;
}

FUNCTION void calls_exported(void)
{
	unexported();
	sink++;
}

/* Three calls to calls_exported(), five to unexported() in all, and one back. */
FUNCTION void calls_round(void (*back)(void))
{
	calls_exported();
	for (int i = 0; i < 2; i++) {
		calls_exported();
		unexported();
	}
	back();
	sink++;
}

FUNCTION void calls_heavy(long steps)
{
	spin(3 * steps);
}

FUNCTION void calls_light(long steps)
{
	spin(steps);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
FUNCTION void calls_recurse(int depth, long steps)
{
	if (depth)
		calls_recurse(depth - 1, steps);
	else
		calls_light(steps);
	sink++;
}

FUNCTION void calls_work(long steps)
{
	calls_heavy(steps);
	calls_recurse(10, steps);
	sink++;
}

/* Data that claims to be a function. A probe would change the sum. */
__asm__(".pushsection .text\n"
	".type table, @function\n"
	"table: .byte 0x55, 0x55, 0x55, 0x55\n"
	".size table, 4\n"
	".popsection");
extern const volatile unsigned char table[4] __attribute__((visibility("hidden")));

FUNCTION int calls_table_sum(void)
{
	return table[0] + table[1] + table[2] + table[3];
}

static FUNCTION void implementation(void)
{
	sink--;
}

static FUNCTION void (*resolver(void))(void)
{
	return implementation;
}

void calls_chosen(void) __attribute__((ifunc("resolver")));
