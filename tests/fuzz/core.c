/* Fuzzes the core reader, and scans what it accepts. */
#include <sys/mman.h>

#include "tests/fuzz/fuzz.h"

/* Binaries are looked for only here, so that no input opens a file of the host's. */
#define SYSROOT "sysroot"
/* The seeds have their headers and notes first. */
#define FRONT (12 * KIB)

static void check_mappings(const struct plumber_target *target)
{
	uint64_t floor = 0;

	vec_for_each(mapping, &target->mappings) {
		const struct range range = mapping->range;

		FUZZ_ASSERT(range.start >= floor && range.start < range.end &&
			    range.end <= ADDRESS_LIMIT && (range.start | range.end) % PAGE == 0);
		floor = range.end;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE const int fd = memfd_create("core", MFD_CLOEXEC);
	CLEANUP(target_closep) struct plumber_target *target = NULL;
	char path[32];

	FUZZ_ASSERT(access(SYSROOT, X_OK) == 0 && write(fd, data, size) == (ssize_t)size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (accepted(plumber_target_open_core(path, NULL, SYSROOT, &target))) {
		check_mappings(target);
		fuzz_scan(target, 0, false);
	}
	return 0;
}

/* A core is mostly zeros, and falls apart if its bytes move. So change it where it says something.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	uint64_t state = seed;

	if (size < 2 * WORD || random_below(&state, 16) == 0)
		return LLVMFuzzerMutate(data, size, max_size);

	const uint64_t words = (random_below(&state, 2) ? size : min_u64(size, FRONT)) / WORD - 1;
	uint8_t *word = data;
	for (int tries = 0; tries < 64 && (!tries || !load_u64(word)); tries++)
		word = data + random_below(&state, words) * WORD;

	if (random_below(&state, 4)) {
		LLVMFuzzerMutate(word, 2 * WORD, 2 * WORD);
	} else {
		const uint64_t moved = load_u64(word) + (random_below(&state, 9) - 4) * PAGE;

		memcpy(word, &moved, WORD);
	}
	return size;
}
