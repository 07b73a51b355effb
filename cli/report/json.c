#include "cli/report/json.h"

#include <inttypes.h>
#include <time.h>

#include "cli/report/json_stream.h"
#include "leakscan/blocks.h"

#define GROUP_CONTENTS_LIMIT 256
#define BLOCK_CONTENTS_LIMIT (64 * KIB)

const char *const json_state_names[PLUMBER_REACHED + 1] = {
	[PLUMBER_FREE] = "free",
	[PLUMBER_LEAKED] = "leaked",
	[PLUMBER_MAYBE_LEAKED] = "maybe_leaked",
	[PLUMBER_REACHED] = "reached",
};

static json_t *json_id(uint64_t id)
{
	return json_sprintf("%016" PRIx64, id);
}

static json_t *json_hex(const uint8_t *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	AUTO_FREE char *text = malloc(2 * size + 1);

	for (size_t i = 0; text && i < size; i++) {
		text[2 * i] = digits[bytes[i] >> 4];
		text[2 * i + 1] = digits[bytes[i] & 15];
	}
	return json_stringn(text, 2 * size);
}

static json_t *json_target(const struct plumber_target *target)
{
	const struct module *program = target_main_module(target);

	return json_pack("{so si so so so so}", "host", json_text(target->host), "pid", target->pid,
			 "started", json_time(target->started), "exe", json_text(target->exe),
			 "build_id",
			 json_text(program && *program->build_id ? program->build_id : NULL),
			 "threads", json_count(target->threads.count));
}

static json_t *json_warnings(const warning_vec *warnings)
{
	json_t *array = json_array();

	vec_for_each(warning, warnings) {
		json_t *item = json_pack("{ss so so}", "code", warning->public.code, "message",
					 json_text(warning->public.message), "bytes",
					 json_count(warning->public.bytes));

		if (json_array_append_new(array, item) < 0) {
			json_decref(array);
			return NULL;
		}
	}
	return array;
}

struct json_stream json_begin_report(const struct job *job, const char *schema)
{
	const struct plumber_scan *scan = job->scan;
	struct json_stream stream = stream_begin(job->out, schema);

	stream_field(&stream, "time", json_time(scan->time));
	stream_field(&stream, "target", json_target(job->target));
	stream_field(
		&stream, "scan",
		json_pack("{s[s] ss so so sb so}", "allocators", heap_allocator_name(&scan->heap),
			  "capture", job->target->ops->capture, "pause_ms",
			  json_milliseconds(scan->pause_ns), "total_ms",
			  json_milliseconds(scan->total_ns), "complete",
			  plumber_scan_complete(scan), "warnings", json_warnings(&scan->warnings)));
	return stream;
}

static json_t *json_summary(const struct plumber_scan *scan)
{
	json_t *summary = json_object();

	for (size_t state = 0; state < ARRAY_SIZE(json_state_names); state++)
		summary = json_with(summary, json_state_names[state],
				    json_pack("{so so}", "blocks",
					      json_count(scan->totals[state].blocks), "bytes",
					      json_count(scan->totals[state].bytes)));
	return summary;
}

static json_t *with_contents(const struct job *job, json_t *object, uint64_t address, size_t limit)
{
	uint8_t bytes[BLOCK_CONTENTS_LIMIT];
	struct block block;

	if (!options_show_contents(job->options) || !blocks_find(job->scan, address, &block))
		return object;

	const size_t size = target_read(job->target, address, bytes, min_u64(block.size, limit));
	return size ? json_with(object, "contents", json_hex(bytes, size)) : object;
}

static json_t *json_group(const struct job *job, const struct plumber_group *group)
{
	json_t *object =
		json_pack("{so ss so so so so s[o]}", "id", json_id(group->id), "state",
			  json_state_names[group->state], "name", json_text(group->name), "count",
			  json_count(group->count), "blocks", json_count(group->blocks), "bytes",
			  json_count(group->bytes), "examples", json_address(group->example));

	return with_contents(job, object, group->example, GROUP_CONTENTS_LIMIT);
}

static json_t *json_block(const struct job *job, const struct block *block)
{
	json_t *object = json_pack("{so so ss so}", "address", json_address(block->address), "size",
				   json_count(block->size), "state", json_state_names[block->state],
				   "group", json_id(group_id_of(block)));

	if (block->stale_link)
		object = json_with(object, "stale_link", json_true());
	return with_contents(job, object, block->address, BLOCK_CONTENTS_LIMIT);
}

struct plumber_error *json_print_leaks(const struct job *job)
{
	struct json_stream stream = json_begin_report(job, "plumber.leaks/1");

	stream_field(&stream, "summary", json_summary(job->scan));
	stream_begin_array(&stream, "groups");
	vec_for_each(group, &job->scan->groups)
		stream_item(&stream, json_group(job, group));
	stream_end_array(&stream);

	if (job->options->all) {
		struct block_cursor cursor = blocks_in(job->scan, LOST_STATES);

		stream_begin_array(&stream, "blocks");
		for (struct block block; !ferror(job->out) && blocks_next(&cursor, &block);)
			stream_item(&stream, json_block(job, &block));
		stream_end_array(&stream);
	}
	return stream_end(&stream);
}

static json_t *json_damage(const struct job *job, const struct damage *damage)
{
	json_t *object =
		json_pack("{ss so ss}", "kind", damage_name(damage->kind), "address",
			  json_address(damage->address), "message", damage_meaning(damage->kind));

	if (!range_empty(damage->culprit))
		object = json_with(object, "culprit",
				   json_pack("{so so}", "address",
					     json_address(damage->culprit.start), "size",
					     json_count(range_size(damage->culprit))));
	if (damage->written_size && options_show_contents(job->options))
		object = json_with(object, "bytes_written",
				   json_hex(damage->written, damage->written_size));
	return object;
}

struct plumber_error *json_print_check(const struct job *job)
{
	struct json_stream stream = json_begin_report(job, "plumber.check/1");

	stream_begin_array(&stream, "damage");
	vec_for_each(damage, &job->scan->heap.damage)
		stream_item(&stream, json_damage(job, damage));
	stream_end_array(&stream);
	return stream_end(&stream);
}

struct plumber_error *json_print_snapshot(FILE *out, const struct plumber_target *target,
					  const char *path, uint64_t bytes)
{
	struct json_stream stream = stream_begin(out, "plumber.snapshot/1");

	stream_field(&stream, "time", json_time(time(NULL)));
	stream_field(&stream, "target", json_target(target));
	stream_field(&stream, "snapshot",
		     json_pack("{so so so sb so}", "file", json_text(path), "bytes",
			       json_count(bytes), "pause_ms", json_milliseconds(target->pause_ns),
			       "complete", warnings_worst(&target->warnings) == IMPACT_NONE,
			       "warnings", json_warnings(&target->warnings)));
	return stream_end(&stream);
}

void json_print_error(FILE *out, const struct plumber_error *error)
{
	struct json_stream stream = stream_begin(out, "plumber.error/1");

	stream_field(&stream, "code", json_string(plumber_error_code(error)));
	stream_field(&stream, "message", json_text(plumber_error_message(error)));
	plumber_error_free(stream_end(&stream));
}
