#include "leakscan/names/suppressions.h"

#include <ctype.h>
#include <strings.h>

#include "attach/base/utf16.h"
#include "leakscan/names/catalog.h"

#define FILE_LIMIT (4 * MIB)
#define ID_DIGITS 16
#define EXCERPT 60
#define UTF8_BOM "\xef\xbb\xbf"

/* Returns the new length, or -1. */
static ssize_t from_utf16(char *text, size_t size)
{
	AUTO_FREE char *copy = malloc(size);

	return copy ? utf16_to_utf8(memcpy(copy, text, size), size, text) : -1;
}

/* `text` has room for twice the limit. */
static struct plumber_error *load(const char *path, char *text)
{
	CLEANUP(fclosep) FILE *file = fopen(path, "re");
	ssize_t size = file ? (ssize_t)fread(text, 1, FILE_LIMIT + 1, file) : 0;

	if (!file || ferror(file))
		return error_new(ERROR_READ_FAILED,
				 "cannot read the suppressions in %s: %m; check the path", path);
	if ((size_t)size > FILE_LIMIT)
		return error_new(ERROR_TOO_LARGE,
				 "%s is over 4 MiB, the limit for suppressions; "
				 "check that it is the right file",
				 path);
	text[size] = '\0';
	if (is_utf16(text, (size_t)size))
		size = from_utf16(text, (size_t)size);
	if (size < 0 || memchr(text, '\0', (size_t)size))
		return error_new(ERROR_BAD_SUPPRESSIONS,
				 "%s is not text; save the suppressions as UTF-8", path);
	text[size] = '\0';
	return NULL;
}

/* The length of the blank at `text`. Pasting from a web page or joining files leaves odd ones. */
static size_t blank_at(const char *text)
{
	if (starts_with(text, UTF8_BOM))
		return strlen(UTF8_BOM);
	return starts_with(text, "\xc2\xa0") ? 2 : isspace((unsigned char)*text) != 0;
}

static char *skip_blanks(char *text)
{
	while (blank_at(text))
		text += blank_at(text);
	return text;
}

/* A # inside a word belongs to it, as in {lambda()#1}. */
static char *trim(char *line)
{
	char *end = line = skip_blanks(line);

	for (char *word = line; *word && *word != '#'; word = skip_blanks(end))
		for (end = word; *end && !blank_at(end);)
			end++;
	*end = '\0';
	return line;
}

static struct plumber_error *parse_line(struct suppressions *suppressions, const char *path,
					size_t number, char *line)
{
	char *colon = strncasecmp(line, "leak", 4) == 0 ? skip_blanks(line + 4) : NULL;
	const char *digits = line + (strncasecmp(line, "0x", 2) == 0 ? 2 : 0);

	if (strlen(digits) == ID_DIGITS && strspn(digits, "0123456789abcdefABCDEF") == ID_DIGITS)
		return vec_push(
			&suppressions->rules,
			(struct suppression){ .id = strtoull(digits, NULL, 16), .line = number });
	if (!colon || *colon != ':' || !*skip_blanks(colon + 1))
		return error_new(
			ERROR_BAD_SUPPRESSIONS,
			"line %zu of %s is no suppression: '%.*s'; write leak:PATTERN or a group's "
			"id of 16 hex digits, or start a comment with #",
			number, path, EXCERPT, line);

	TRY(vec_push(&suppressions->rules, (struct suppression){ .line = number }));
	vec_last(&suppressions->rules)->pattern = strdup(skip_blanks(colon + 1));
	return vec_last(&suppressions->rules)->pattern ? NULL : error_no_memory();
}

struct plumber_error *suppressions_read(const char *path, struct suppressions *suppressions)
{
	AUTO_FREE char *text = calloc(2 * FILE_LIMIT + 1, 1);

	if (!text)
		return error_no_memory();
	TRY(load(path, text));

	char *next = text;
	for (size_t number = 1; *next; number++) {
		char *line = next, *end = line + strcspn(line, "\r\n");

		/* Each pass through a careless converter adds one more CR before the LF. */
		const size_t returns = strspn(end, "\r");
		next = end + (end[returns] == '\n' ? returns + 1 : *end != '\0');
		*end = '\0';
		line = trim(line);
		if (*line)
			TRY(parse_line(suppressions, path, number, line));
	}
	return NULL;
}

bool pattern_matches(const char *pattern, const char *text)
{
	bool anchored = *pattern == '^';

	for (pattern += anchored;; anchored = false, pattern++) {
		const size_t length = strcspn(pattern, "*$"), left = strlen(text);

		if (pattern[length] == '$')
			return left >= length && (!anchored || left == length) &&
			       memcmp(text + left - length, pattern, length) == 0;

		const char *found =
			memmem(text, anchored ? min_u64(length, left) : left, pattern, length);
		if (!found || !pattern[length])
			return found;
		text = found + length;
		pattern += length;
	}
}

static bool rule_matches(const struct suppression *rule, const struct group *group,
			 const struct type *type)
{
	if (!rule->pattern)
		return rule->id == group->public.id;
	/* Or a pattern for one harmless leak would hide another of the same shape. */
	if (type->mixed)
		return false;
	return pattern_matches(rule->pattern, type->name) ||
	       (type->module && pattern_matches(rule->pattern, type->module->path));
}

void suppressions_apply(struct suppressions *suppressions, struct plumber_scan *scan)
{
	vec_for_each(group, &scan->groups->list) {
		group->suppressed = false;
		vec_for_each(rule, &suppressions->rules)
			if (rule_matches(rule, group, catalog_type(scan->catalog, group->type)))
				rule->used = group->suppressed = true;
		if (group->suppressed && group->public.state == PLUMBER_LEAKED) {
			suppressions->leaked.blocks += group->public.blocks;
			suppressions->leaked.bytes += group->public.bytes;
		}
	}
}

void suppressions_free(struct suppressions *suppressions)
{
	vec_for_each(rule, &suppressions->rules)
		free(rule->pattern);
	vec_free(&suppressions->rules);
}
