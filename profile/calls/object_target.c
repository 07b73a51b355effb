#include <elfutils/libdwelf.h>
#include <fcntl.h>

#include "attach/base/file.h"
#include "profile/calls/object.h"

/* Anywhere but at 0, which stands for no address. */
#define LOADED_AT (UINT64_C(1) << 40)

struct lone_file {
	struct plumber_target target;
	int fd;
};

static int lend_file(struct plumber_target *target, const struct mapping *mapping)
{
	return fcntl(((struct lone_file *)target)->fd, F_DUPFD_CLOEXEC, 0);
}

static size_t read_nothing(struct plumber_target *target, const struct mapping *mapping,
			   uint64_t address, void *buffer, size_t size)
{
	return 0;
}

static void close_file(struct plumber_target *target)
{
	closep(&((struct lone_file *)target)->fd);
}

/* Leaves the range empty unless the file could be loaded. */
static struct module lay_out(int fd)
{
	Elf *elf = elf_version(EV_CURRENT) ? elf_begin(fd, ELF_C_READ_MMAP, NULL) : NULL;
	const Elf64_Ehdr *header = elf64_getehdr(elf);
	struct module module = { .range.start = UINT64_MAX };
	const void *id = NULL;
	GElf_Phdr segment;

	if (header && header->e_machine == EM_X86_64) {
		module.bias = header->e_type == ET_DYN ? LOADED_AT : 0;
		for (int i = 0; i < header->e_phnum && gelf_getphdr(elf, i, &segment); i++) {
			const uint64_t start = module.bias + segment.p_vaddr;

			if (segment.p_type != PT_LOAD)
				continue;
			module.range.start = min_u64(module.range.start, align_down(start, PAGE));
			module.range.end = max_u64(module.range.end, start + segment.p_memsz);
		}
	}

	const ssize_t id_size = header ? dwelf_elf_gnu_build_id(elf, &id) : 0;
	for (ssize_t i = 0; id_size <= BUILD_ID_LIMIT && i < id_size; i++)
		snprintf(module.build_id + 2 * i, 3, "%02x", ((const uint8_t *)id)[i]);
	elf_end(elf);
	return module;
}

struct plumber_error *object_as_target(const char *path, struct plumber_target **out)
{
	static const struct target_ops ops = { .read = read_nothing,
					       .open_file = lend_file,
					       .close = close_file };
	struct lone_file *lone = malloc(sizeof(*lone));

	if (!lone)
		return error_no_memory();
	*lone = (struct lone_file){ .target.ops = &ops, .fd = open_regular(AT_FDCWD, path) };

	CLEANUP(target_closep) struct plumber_target *target = &lone->target;
	if (lone->fd < 0)
		return error_new(ERROR_READ_FAILED,
				 "cannot open %s: %m; give --object the path of the library", path);

	const struct module module = lay_out(lone->fd);
	if (range_empty(module.range) || !module.range.start)
		return error_new(ERROR_USAGE,
				 "%s is no x86-64 library or program; give --object the one that "
				 "was profiled",
				 path);
	TRY(vec_push(&target->modules, module));
	TRY(vec_push(&target->mappings, (struct mapping){ .range = module.range }));
	target->modules.items->path = realpath(path, NULL) ?: strdup(path);
	target->mappings.items->path = strdup(path);
	if (!target->modules.items->path || !target->mappings.items->path)
		return error_no_memory();
	*out = TAKE(target);
	return NULL;
}
