#include "heapwalk/runtimes.h"

#include "attach/base/bits.h"
#include "attach/linkage.h"

const char *const runtime_names[RUNTIMES] = {
	[RUNTIME_GO] = "Go",
	[RUNTIME_JVM] = "JVM",
	[RUNTIME_PYTHON] = "pymalloc",
	[RUNTIME_V8] = "V8",
};

static const struct sign {
	enum runtime runtime;
	const char *file;   /* how its library's name starts */
	const char *symbol; /* which an executable has if the runtime is linked into it */
} signs[] = {
	{ RUNTIME_GO, "libgo.so", "crosscall2" },
	{ RUNTIME_JVM, "libjvm.so", "JVM_GC" },
	{ RUNTIME_PYTHON, "libpython", "Py_Initialize" },
	{ RUNTIME_V8, "libnode.so", "node_module_register" },
	{ RUNTIME_V8, "libv8.so", "_ZN2v87Isolate10GetCurrentEv" },
};

/* Both marks outlast stripping. A build may lack the note, and cgo moves the other. */
static bool is_from_go(struct plumber_target *target, const struct module *module)
{
	static const char build_id_note[] = "\4\0\0\0Go\0", build_info[] = "\xff Go buildinf:";
	char page[PAGE];
	const size_t size = target_read(target, module->range.start, page, sizeof(page));

	return memmem(page, size, build_id_note, sizeof(build_id_note)) ||
	       (target_read_all(target, module->data_start, page, sizeof(build_info)) &&
		memcmp(page, build_info, strlen(build_info)) == 0);
}

static unsigned find_linked_in(struct plumber_target *target, const struct module *program)
{
	const char *names[ARRAY_SIZE(signs)];
	unsigned found = is_from_go(target, program) ? 1U << RUNTIME_GO : 0;

	for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
		names[i] = signs[i].symbol;

	const struct linkage linkage = linkage_read(target, program, names, ARRAY_SIZE(names));
	for (uint64_t bits = linkage.exports | linkage.defines; bits; bits &= bits - 1)
		found |= 1U << signs[lowest_bit(bits)].runtime;
	return found;
}

unsigned runtimes_find(struct plumber_target *target)
{
	const struct module *program = target_main_module(target);
	unsigned found = program ? find_linked_in(target, program) : 0;

	vec_for_each(module, &target->modules)
		for (const struct sign *sign = signs; sign < signs + ARRAY_SIZE(signs); sign++)
			if (starts_with(base_name(module->path), sign->file))
				found |= 1U << sign->runtime;
	return found;
}
