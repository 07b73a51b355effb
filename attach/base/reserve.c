#include "attach/base/reserve.h"

#include <assert.h>
#include <sys/mman.h>

#include "attach/base/units.h"

#define HUGE_PAGE (2 * MIB)
#define SMALL_STEP (64 * KIB)

struct plumber_error *budget_charge(struct budget *budget, uint64_t bytes)
{
	if (bytes > budget->limit - budget->used)
		return error_new(ERROR_MAX_MEMORY,
				 "the scan needs more than the %s of memory that it may use; "
				 "raise --max-memory if the host can spare it, "
				 "or take a snapshot and scan that elsewhere",
				 size_text(budget->limit).text);
	budget->used += bytes;
	return NULL;
}

struct plumber_error *reserve_init(struct reserve *reserve, struct budget *budget, size_t capacity)
{
	capacity = align_up(capacity + 1, HUGE_PAGE);

	char *base = mmap(NULL, capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (base == MAP_FAILED)
		return error_no_memory();
	/* Huge pages save faults during the pause, but would only slow a small scan down. */
	madvise(base + HUGE_PAGE, capacity - HUGE_PAGE, MADV_HUGEPAGE);
	*reserve = (struct reserve){ .base = base, .capacity = capacity, .budget = budget };
	return NULL;
}

struct plumber_error *reserve_commit(struct reserve *reserve, size_t size)
{
	if (size <= reserve->committed)
		return NULL;
	assert(size <= reserve->capacity);

	/* The kernel uses a huge page only where all of an aligned one is accessible. */
	const uint64_t base = (uintptr_t)reserve->base;
	const uint64_t end = size < HUGE_PAGE ? align_up(size, SMALL_STEP)
					      : align_up(base + size, HUGE_PAGE) - base;
	const size_t more = min_u64(end, reserve->capacity) - reserve->committed;

	TRY(budget_charge(reserve->budget, more));
	if (mprotect((char *)reserve->base + reserve->committed, more, PROT_READ | PROT_WRITE) < 0)
		return error_no_memory();
	reserve->committed += more;
	return NULL;
}

struct plumber_error *reserve_whole(struct reserve *reserve, struct budget *budget, size_t size)
{
	TRY(reserve_init(reserve, budget, size));
	return reserve_commit(reserve, size);
}

void reserve_free(struct reserve *reserve)
{
	if (!reserve->base)
		return;
	munmap(reserve->base, reserve->capacity);
	reserve->budget->used -= reserve->committed;
	*reserve = (struct reserve){ 0 };
}
