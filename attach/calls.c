#include "attach/calls.h"

#define CALL_DIRECT 0xe8
#define CALL_DIRECT_LENGTH 5
#define CALL_INDIRECT 0xff

/* Of the instruction, if it is a call through a register or memory. Else 0. */
static size_t indirect_call_length(const uint8_t *code)
{
	const unsigned mode = code[1] >> 6, operation = code[1] >> 3 & 7, base = code[1] & 7;

	if (code[0] != CALL_INDIRECT || operation != 2)
		return 0;
	if (mode == 3)
		return 2;

	const bool indexed = base == 4;
	const bool absolute = mode == 0 && (indexed ? code[2] & 7 : base) == 5;
	return 2 + (size_t)indexed + (mode == 1 ? 1 : mode == 2 || absolute ? 4 : 0);
}

bool ends_with_call(const uint8_t *end)
{
	/* A byte to spare, for an operand that would run past the end. */
	uint8_t code[LONGEST_CALL + 1] = { 0 };

	memcpy(code, end - LONGEST_CALL, LONGEST_CALL);
	for (size_t length = 2; length <= LONGEST_CALL; length++)
		if (indirect_call_length(code + LONGEST_CALL - length) == length)
			return true;
	return end[-CALL_DIRECT_LENGTH] == CALL_DIRECT;
}
