#include "cli/report/json.h"
#include "cli/report/owners.h"
#include "cli/report/why.h"

static json_t *json_named_block(const struct named_block *named)
{
	const struct block *block = &named->block;

	return json_pack("{so so ss so sb}", "address", json_address(block->address), "size",
			 json_count(block->size), "state", json_state_names[block->state], "name",
			 json_text(named->name), "guess", named->guess);
}

static json_t *json_step(const struct step *step, uint64_t offset)
{
	static const char *const links[] = {
		[LINK_START] = "start",
		[LINK_IDIOM] = "idiom",
		[LINK_INTERIOR] = "interior",
		[LINK_PAST_END] = "past_end",
		[LINK_END_OF_PREVIOUS] = "end_of_previous",
		[LINK_TAGGED] = "tagged",
		[LINK_HEADER] = "stale",
	};

	return json_pack("{so ss so so so sb}", "offset", json_count(offset), "link",
			 links[step->kind], "address", json_address(step->address), "size",
			 json_count(step->size), "name", json_text(step->name), "guess",
			 step->guess);
}

static json_t *json_chain(const struct chain *chain)
{
	json_t *steps = json_array();

	for (size_t i = 0; i < chain->step_count; i++)
		steps = json_with_item(steps, json_step(&chain->steps[i], i ? chain->steps[i].offset
									    : chain->root.offset));
	return json_pack("{so so sb so so}", "root", json_root(&chain->root), "expression",
			 json_text(chain->expression), "firm", chain->firm, "length",
			 json_count(chain->length), "steps", steps);
}

struct plumber_error *json_print_why(const struct job *job, const struct why *why)
{
	struct json_stream stream = json_begin_report(job, "plumber.why/1");

	stream_field(&stream, "address", json_address(why->address));
	stream_field(&stream, "variable", json_text(why->variable));
	stream_field(&stream, "block",
		     why->has_subject ? json_named_block(&why->subject) : json_null());
	stream_field(&stream, "area", json_text(why->area));
	stream_field(&stream, "head", why->has_head ? json_named_block(&why->head) : json_null());
	stream_begin_array(&stream, "chains");
	vec_for_each(chain, &why->chains)
		stream_item(&stream, json_chain(chain));
	stream_end_array(&stream);
	return stream_end(&stream);
}
