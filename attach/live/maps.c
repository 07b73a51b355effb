/* /proc/PID/maps and smaps. */
#include <ctype.h>
#include <fcntl.h>
#include <sys/sysmacros.h>

#include "attach/base/file.h"
#include "attach/live/process.h"

/* What only smaps tells. */
#define DETAIL_FLAGS                                                              \
	((uint32_t)(MAPPING_DEVICE | MAPPING_NEVER_WRITTEN | MAPPING_USER_PAGED | \
		    MAPPING_HUGETLB | MAPPING_NOT_FORKED | MAPPING_USER_WATCHED))

static uint32_t classify(const char *permissions, char *path, uint64_t inode)
{
	const uint32_t by_name = mapping_classify_name(path);
	const bool shared = permissions[3] == 's';
	const bool file = shared || (inode && !mapping_name_is_anonymous(path));

	return (permissions[0] == 'r' ? MAPPING_READ : 0U) |
	       (permissions[1] == 'w' ? MAPPING_WRITE : 0U) |
	       (permissions[2] == 'x' ? MAPPING_EXECUTE : 0U) | (shared ? MAPPING_SHARED : 0U) |
	       (file ? MAPPING_FILE : 0U) | by_name |
	       (strcmp(path, "[stack]") == 0 ? MAPPING_MAIN_STACK : 0U);
}

/* The one character that the kernel escapes in a path. */
static void unescape_newlines(char *path)
{
	for (char *escape; (escape = strstr(path, "\\012")); path = escape + 1) {
		*escape = '\n';
		memmove(escape + 1, escape + 4, strlen(escape + 4) + 1);
	}
}

/* start-end permissions offset major:minor inode path */
static struct plumber_error *parse_mapping(char *line, mapping_vec *mappings)
{
	struct mapping mapping = { 0 };

	mapping.range.start = strtoull(line, &line, 16);
	mapping.range.end = strtoull(line + 1, &line, 16);
	const char *permissions = line + 1;
	mapping.offset = strtoull(permissions + 4, &line, 16);
	const unsigned major = (unsigned)strtoul(line, &line, 16);
	mapping.device = makedev(major, (unsigned)strtoul(line + 1, &line, 16));
	mapping.inode = strtoull(line, &line, 10);

	char *path = line + strspn(line, " ");
	unescape_newlines(path);
	mapping.flags = classify(permissions, path, mapping.inode);

	/* The list of a running process can repeat what changed while it was being read. */
	while (mappings->count && vec_last(mappings)->range.end > mapping.range.start)
		free(mappings->items[--mappings->count].path);
	TRY(vec_push(mappings, mapping));
	vec_last(mappings)->path = strdup(path);
	return vec_last(mappings)->path ? NULL : error_no_memory();
}

static void parse_flags(const char *line, struct mapping *mapping)
{
	if (strstr(line, " ht"))
		mapping->flags |= MAPPING_HUGETLB;
	if (strstr(line, " io") || strstr(line, " pf"))
		mapping->flags |= MAPPING_DEVICE;
	if ((mapping->flags & MAPPING_SHARED) && !strstr(line, " mw"))
		mapping->flags |= MAPPING_NEVER_WRITTEN;
	if (strstr(line, " dc") || strstr(line, " wf"))
		mapping->flags |= MAPPING_NOT_FORKED;
	if (strstr(line, " um"))
		mapping->flags |= MAPPING_USER_PAGED;
	if (strstr(line, " uw") || strstr(line, " ui"))
		mapping->flags |= MAPPING_USER_WATCHED;
}

static bool has_key(const char *line, size_t length, const char *key)
{
	return length == strlen(key) && memcmp(line, key, length) == 0;
}

static uint64_t parse_size(const char *value)
{
	return strtoull(value, NULL, 10) * KIB;
}

/* There are some 25 lines for each mapping, and most are of no use. */
static void parse_detail(struct process *process, const char *line, struct mapping *mapping)
{
	const char *value = strchrnul(line, ' ');
	const size_t length = (size_t)(value - line);

	if (has_key(line, length, "VmFlags:")) {
		parse_flags(value, mapping);
	} else if (has_key(line, length, "Rss:")) {
		mapping->resident_bytes = parse_size(value);
	} else if (has_key(line, length, "Swap:")) {
		mapping->swapped_bytes = parse_size(value);
		mapping->private_bytes += mapping->swapped_bytes;
	} else if (has_key(line, length, "Anonymous:") ||
		   has_key(line, length, "Shared_Hugetlb:") ||
		   has_key(line, length, "Private_Hugetlb:")) {
		mapping->private_bytes += parse_size(value);
	} else if (has_key(line, length, "AnonHugePages:") ||
		   has_key(line, length, "ShmemPmdMapped:") ||
		   has_key(line, length, "FilePmdMapped:")) {
		process->transparent_huge += parse_size(value);
	}
}

static void inherit_details(mapping_vec *mappings, const mapping_vec *earlier)
{
	vec_for_each(mapping, mappings) {
		const struct mapping *before = mappings_find(earlier, mapping->range.start);

		if (!before || before->inode != mapping->inode ||
		    (before->flags & ~DETAIL_FLAGS) != (mapping->flags & ~DETAIL_FLAGS))
			continue;
		mapping->flags |= before->flags & DETAIL_FLAGS;
		mapping->private_bytes = before->private_bytes;
		mapping->swapped_bytes = before->swapped_bytes;
		mapping->resident_bytes = before->resident_bytes;
	}
}

struct plumber_error *maps_read(struct process *process, int dir, bool detailed,
				mapping_vec *mappings)
{
	const int fd = openat(dir, detailed ? "smaps" : "maps", O_RDONLY | O_CLOEXEC);
	char buffer[4 * PAGE]; /* stdio would read a KiB at a time */
	CLEANUP(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;

	if (file)
		setvbuf(file, buffer, _IOFBF, sizeof(buffer));
	if (detailed)
		process->transparent_huge = 0;
	while (file && getline(&line, &capacity, file) > 0) {
		*strchrnul(line, '\n') = '\0';
		if (!isupper((unsigned char)line[0]))
			TRY(parse_mapping(line, mappings));
		else if (mappings->count)
			parse_detail(process, line, vec_last(mappings));
	}
	return mappings->count && feof(file) ? NULL : process_gone(process);
}

struct plumber_error *maps_update(struct process *process, bool detailed)
{
	CLEANUP(mappings_free) mapping_vec mappings = { 0 };

	TRY(maps_read(process, process->thread_dir, detailed, &mappings));
	if (!detailed)
		inherit_details(&mappings, &process->target.mappings);

	const mapping_vec earlier = process->target.mappings;
	process->target.mappings = mappings;
	mappings = earlier;
	process->open_files.listed = false; /* new mappings may come from new files */
	return NULL;
}
