/*
 * Before Linux 3.7 a core did not name its files, and a later one does not if the list is long.
 * The auxiliary vector leads to the program, its dynamic section to ld.so's list of libraries,
 * and ELF headers in the core to whatever is on no list.
 */
#include <inttypes.h>
#include <limits.h>

#include "attach/core/image.h"

#define LIBRARY_LIMIT 16384
#define R_DEBUG_MAP_OFFSET 8

/* The public start of struct link_map. */
struct link {
	uint64_t bias, name, dynamic, next;
};

struct listing {
	struct dump *dump;
	mapping_vec *files; /* in no order, and perhaps overlapping */
	range_vec listed;   /* the first page of each module on ld.so's list */
};

static struct plumber_error *add_module(struct listing *listing, const struct image *image,
					uint64_t bias, const char *path)
{
	image_for_each(load, image, PT_LOAD) {
		const struct mapping file = { .range = image_pages(load, bias, load->p_filesz),
					      .offset = align_down(load->p_offset, PAGE) };

		if (!range_empty(file.range))
			TRY(layout_append(listing->dump, listing->files, file, path));
	}
	return NULL;
}

static struct plumber_error *add_listed(struct listing *listing, const struct image *image,
					uint64_t bias, const char *path)
{
	TRY(ranges_add(&listing->listed, image_pages(image_next(image, NULL, PT_LOAD), bias, 1)));
	return add_module(listing, image, bias, path);
}

static bool read_namesake(const struct dump *dump, const char *path, bool is_program,
			  struct image *image)
{
	AUTO_FREE char *host_path = NULL;
	AUTO_CLOSE const int fd = binaries_open_namesake(dump, path, is_program, &host_path);

	return image_from_file(fd, image);
}

static bool has_dynamic_at(const struct image *image, const struct link *link)
{
	const Elf64_Phdr *dynamic = image_next(image, NULL, PT_DYNAMIC);

	return dynamic && link->bias + dynamic->p_vaddr == link->dynamic;
}

/* With no headers to be had, its data is where its dynamic section is, or just after that. */
static struct plumber_error *add_outline(struct listing *listing, const struct link *link,
					 const char *path)
{
	struct dump *dump = listing->dump;
	const struct segment *first = segments_find(&dump->segments, link->bias);
	const struct segment *data = segments_find(&dump->segments, link->dynamic);

	if (data && !(data->flags & MAPPING_WRITE))
		data = segments_find(&dump->segments, data->range.end);
	if (!first || first->range.start != link->bias || !data || data <= first ||
	    !(data->flags & MAPPING_WRITE))
		return NULL;
	return layout_append(dump, listing->files,
			     (struct mapping){ .range = { link->bias, data->range.end } }, path);
}

/* A prelinked library does not start at its bias. The search for headers finds it, unnamed. */
static struct plumber_error *add_library(struct listing *listing, const struct link *link)
{
	const struct dump *dump = listing->dump;
	char path[PATH_MAX];
	struct image image;

	if (!dump_read_string(dump, link->name, path, sizeof(path)) || !strchr(path, '/'))
		return NULL;
	if ((image_from_core(dump, link->bias, &image) && has_dynamic_at(&image, link)) ||
	    (read_namesake(dump, path, false, &image) && has_dynamic_at(&image, link)))
		return add_listed(listing, &image, link->bias, path);
	return add_outline(listing, link, path);
}

static uint64_t first_link(const struct dump *dump, const struct image *program, uint64_t bias)
{
	const Elf64_Phdr *dynamic = image_next(program, NULL, PT_DYNAMIC);
	Elf64_Dyn entries[DYNAMIC_LIMIT];
	uint64_t link = 0;

	if (!dynamic)
		return 0;

	const size_t size = dump_read(dump, bias + dynamic->p_vaddr, entries,
				      min_u64(dynamic->p_filesz, sizeof(entries)));
	for (size_t i = 0; i < size / sizeof(entries[0]); i++)
		if (entries[i].d_tag == DT_DEBUG)
			dump_read(dump, entries[i].d_un.d_ptr + R_DEBUG_MAP_OFFSET, &link, WORD);
	return link;
}

static struct plumber_error *add_libraries(struct listing *listing, uint64_t first)
{
	struct link link = { .next = first };

	for (unsigned count = 0; count < LIBRARY_LIMIT; count++) {
		if (dump_read(listing->dump, link.next, &link, sizeof(link)) < sizeof(link))
			break;
		TRY(add_library(listing, &link));
	}
	return NULL;
}

static struct plumber_error *add_program(struct listing *listing)
{
	const struct dump *dump = listing->dump;
	const uint64_t headers = target_auxv(&dump->target, AT_PHDR);
	char path[PATH_MAX];
	struct image image;

	if (!dump_read_string(dump, target_auxv(&dump->target, AT_EXECFN), path, sizeof(path)))
		snprintf(path, sizeof(path), "%s", dump->exe ?: dump->command);
	if (!image_from_core(dump, align_down(headers, PAGE), &image) &&
	    !read_namesake(dump, path, true, &image))
		return NULL;

	const uint64_t bias = target_auxv(&dump->target, AT_ENTRY) - image.header.e_entry;
	if (bias + image.base != align_down(headers, PAGE))
		return NULL;
	TRY(add_listed(listing, &image, bias, path));
	return add_libraries(listing, first_link(dump, &image, bias));
}

/* A copy of an ELF file in the program's own memory is writable, or is in one piece. */
static bool starts_module(const struct dump *dump, const struct segment *segment,
			  struct image *image)
{
	const uint64_t start = segment->range.start;

	if ((segment->flags & MAPPING_WRITE) ||
	    start == target_auxv(&dump->target, AT_SYSINFO_EHDR) ||
	    !image_from_core(dump, start, image))
		return false;
	image_for_each(load, image, PT_LOAD) {
		const struct range pages = image_pages(load, start - image->base, load->p_filesz);
		const struct segment *data = segments_find(&dump->segments, pages.start);

		if (load->p_flags & PF_W)
			return data && data != segment && data->range.start == pages.start;
	}
	return false;
}

static struct plumber_error *add_unlisted(struct listing *listing)
{
	ranges_normalise(&listing->listed);
	vec_for_each(segment, &listing->dump->segments) {
		const uint64_t start = segment->range.start;
		struct image image;
		char name[48];

		if (ranges_have(&listing->listed, start) ||
		    !starts_module(listing->dump, segment, &image))
			continue;
		snprintf(name, sizeof(name), "[module at 0x%" PRIx64 "]", start);
		TRY(add_module(listing, &image, start - image.base, name));
	}
	return NULL;
}

/* Of two segments in one page, the later is mapped over the earlier. */
static void remove_overlaps(mapping_vec *files)
{
	size_t kept = 0;

	vec_sort(files, compare_keys);
	vec_for_each(file, files) {
		if (file < vec_last(files))
			file->range.end = min_u64(file->range.end, file[1].range.start);
		if (range_empty(file->range))
			free(file->path);
		else
			files->items[kept++] = *file;
	}
	files->count = kept;
}

struct plumber_error *linkmap_list_files(struct dump *dump, mapping_vec *files)
{
	struct listing listing = { .dump = dump, .files = files };
	struct plumber_error *error = add_program(&listing) ?: add_unlisted(&listing);

	vec_free(&listing.listed);
	remove_overlaps(files);
	return error;
}
