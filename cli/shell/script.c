#include "cli/shell/script.h"

/* Gives LF, CRLF and a bare CR as one \n. */
static int next_byte(struct script *script)
{
	int byte = getc(script->in);

	if (byte == '\n' && script->after_return)
		byte = getc(script->in);
	script->after_return = byte == '\r';
	script->ended = byte == EOF || byte == '\0';
	return byte == '\r' ? '\n' : byte;
}

struct plumber_error *script_read(struct script *script)
{
	size_t length = 0;
	int byte;

	script->number += !script->within_long_line;
	while ((byte = next_byte(script)) != '\n' && !script->ended) {
		if (script->within_long_line)
			continue;
		if (length == LINE_LIMIT) {
			script->within_long_line = true;
			return error_line_too_long();
		}
		script->line[length++] = (char)byte;
	}
	script->within_long_line = false;
	script->line[length] = '\0';

	if (byte == '\0')
		return error_new(ERROR_USAGE, "the input is not text; save the commands as UTF-8");
	if (ferror(script->in))
		return error_new(ERROR_READ_FAILED,
				 "cannot read the commands: %m; check standard input");
	return NULL;
}
