/*
 * libstdc++ links its nodes through their base classes, and keeps values in raw bytes, so its
 * declared types lead nowhere. The real ones follow from the template arguments, and from node
 * layouts that are part of its ABI.
 */
#include <dwarf.h>

#include "leakscan/dwarf/model.h"

#define STRING_SIZE 32
#define SEARCH_DEPTH 4

/* The words from `first` up to `end` point to nodes. */
struct pointer_run {
	unsigned first, end;
};

struct container {
	const char *prefix, *node_name;
	unsigned value_argument;
	const char *head; /* the member that the nodes hang from */
	struct pointer_run in_head, in_node;
};

static const struct container containers[] = {
	{ "std::__cxx11::_List_base<", "std::_List_node", 0, "_M_node", { 0, 2 }, { 0, 2 } },
	{ "std::_List_base<", "std::_List_node", 0, "_M_node", { 0, 2 }, { 0, 2 } },
	{ "std::_Fwd_list_base<", "std::_Fwd_list_node", 0, "_M_head", { 0, 1 }, { 0, 1 } },
	{ "std::_Rb_tree<", "std::_Rb_tree_node", 1, "_M_header", { 1, 4 }, { 1, 4 } },
	{ "std::_Hashtable<",
	  "std::__detail::_Hash_node",
	  1,
	  "_M_before_begin",
	  { 0, 1 },
	  { 0, 1 } },
};

static struct ctype *template_argument(struct model *model, struct ctype *type, unsigned position)
{
	Dwarf_Die child;

	die_for_each_child(&child, &type->die)
		if (dwarf_tag(&child) == DW_TAG_template_type_parameter && position-- == 0)
			return model_type_of(model, &child);
	return &model->opaque;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than SEARCH_DEPTH */
static struct field find_member(const struct ctype *type, const char *name, unsigned depth)
{
	vec_for_each(field, &type->fields) {
		if (field->name && strcmp(field->name, name) == 0)
			return *field;
		if (depth == SEARCH_DEPTH)
			continue;

		struct field found = find_member(field->type, name, depth + 1);
		found.offset += field->offset;
		if (found.type)
			return found;
	}
	return (struct field){ 0 };
}

static struct ctype *pointer_to(struct model *model, struct ctype *pointee, uint32_t flags)
{
	struct ctype *pointer = model_invent(model, FORM_POINTER, WORD);

	if (pointer) {
		pointer->inner = pointee;
		pointer->flags = flags;
	}
	return pointer;
}

static void add_field(struct ctype *type, uint64_t offset, struct ctype *field)
{
	if (field && field->form != FORM_OPAQUE &&
	    succeeded(vec_push(&type->fields, (struct field){ offset, NULL, field })))
		vec_sort(&type->fields, compare_keys);
}

static void add_pointers(struct ctype *type, uint64_t offset, struct pointer_run run,
			 struct ctype *pointer)
{
	for (unsigned word = run.first; word < run.end; word++)
		add_field(type, offset + word * WORD, pointer);
}

static void refine_container(struct model *model, struct ctype *type, const struct container *kind)
{
	const struct field head = find_member(type, kind->head, 0);
	const struct field buckets = find_member(type, "_M_buckets", 0);
	struct ctype *value = template_argument(model, type, kind->value_argument);
	const char *value_name = model_name(model, value);
	const uint64_t header = kind->in_node.end * WORD;

	/* The declared links would only mislead. */
	vec_free(&type->fields);
	if (!head.type || !value_name || value->form == FORM_OPAQUE)
		return;

	struct ctype *node = model_invent(model, FORM_STRUCT, header + value->size);
	if (!node)
		return;
	node->flags = CTYPE_NODE | CTYPE_CXX;
	node->name = model_intern(model, "%s<%s%s>", kind->node_name, value_name,
				  value_name[strlen(value_name) - 1] == '>' ? " " : "");

	struct ctype *link = pointer_to(model, node, 0);
	add_pointers(node, 0, kind->in_node, link);
	add_field(node, header, value);
	add_pointers(type, head.offset, kind->in_head, link);
	if (link && buckets.type)
		add_field(type, buckets.offset, pointer_to(model, link, 0));
}

static void refine_vector(struct model *model, struct ctype *type)
{
	const struct field start = find_member(type, "_M_start", 0);

	if (!start.type || start.type->form != FORM_POINTER)
		return;
	vec_free(&type->fields);
	add_field(type, start.offset,
		  pointer_to(model, template_argument(model, type, 0), CTYPE_VECTOR));
}

/* The library instantiates it, so clang only declares it. */
static void define_string(struct model *model, struct ctype *type)
{
	struct ctype *character = model_invent(model, FORM_SCALAR, 1);

	if (!character)
		return;
	character->name = model_intern(model, "char");
	character->flags = CTYPE_BYTES;
	type->form = FORM_STRUCT;
	type->size = STRING_SIZE;
	vec_free(&type->fields);
	add_field(type, 0, pointer_to(model, character, 0));
}

/* The name of a class that is nested in a template starts just as the template's does. */
static bool is_outermost_template(struct ctype *type)
{
	const char *arguments = strchr(dwarf_diename(&type->die) ?: "", '<');

	return arguments && strcmp(strchr(type->name, '<') ?: "", arguments) == 0;
}

void libstdcxx_refine(struct model *model, struct ctype *type)
{
	if (!is_outermost_template(type))
		return;
	if (starts_with(type->name, "std::__cxx11::basic_string<char,"))
		define_string(model, type);
	if (type->form != FORM_STRUCT)
		return;
	if (starts_with(type->name, "std::_Vector_base<"))
		refine_vector(model, type);
	if (starts_with(type->name, "__gnu_cxx::__aligned_")) {
		vec_free(&type->fields);
		add_field(type, 0, template_argument(model, type, 0));
	}
	for (size_t i = 0; i < ARRAY_SIZE(containers); i++)
		if (starts_with(type->name, containers[i].prefix))
			refine_container(model, type, &containers[i]);
}

/* It matters because every control block of a shared_ptr has this argument. */
bool libstdcxx_respell(char *name)
{
	static const char by_value[] = "(__gnu_cxx::_Lock_policy)2";
	static const char by_name[] = "__gnu_cxx::_S_atomic";
	bool changed = false;

	for (char *at; (at = strstr(name, by_value)); changed = true) {
		const char *rest = at + strlen(by_value);

		memmove(mempcpy(at, by_name, strlen(by_name)), rest, strlen(rest) + 1);
	}
	return changed;
}
