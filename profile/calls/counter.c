#include "profile/calls/counter.h"

#include <inttypes.h>

#include "attach/base/clock.h"
#include "attach/base/units.h"
#include "attach/perf/kernel.h"

/* docs/call-profiles.md has the method. */
#define HIT_COST (5 * MICROSECOND)

/* Each takes some 80 ms to remove: in turn on older kernels, and on all if plumber is killed. */
static size_t most_probes(void)
{
	return kernel_version() >= LINUX(6, 10, 0) ? 4000 : 250;
}

static struct plumber_error *keep_to_limit(struct call_profile *profile, entry_point_vec *entries)
{
	const char *name = base_name(profile->object.file->module.path);
	const size_t all = entries->count, most = most_probes();

	if (all <= most)
		return NULL;
	entries->count = 0;
	for (size_t i = 0; i < all; i++)
		if (entries->items[i].exported)
			entries->items[entries->count++] = entries->items[i];
	if (!entries->count || entries->count > most)
		return error_new(ERROR_TOO_LARGE,
				 "%s has %zu functions, and calls can be counted to at most %zu; "
				 "leave out --count-calls, or give --object a smaller library",
				 name, all, most);
	return warning_add(&profile->warnings, "calls_not_counted", IMPACT_NONE, 0,
			   "%s has %zu functions, so only calls to the %zu global ones are counted",
			   name, all, entries->count);
}

/* Sets *placed to false for a function that cannot bear a probe. */
static struct plumber_error *place(struct counter *counter, uint64_t address, bool *placed)
{
	struct call_profile *profile = counter->profile;
	const struct perf_source source = {
		PERF_AT_ADDRESS,     profile->object.file->module.bias + address,
		.stack_bytes = WORD, .tag = (uint32_t)profile->probed.count + 1,
		.brief = true, /* not so, but only that kind can be removed side by side */
	};
	struct plumber_error *error = perf_stream_add(counter->stream, &source);

	*placed = !error;
	if (error && error->code == ERROR_UNSAFE_PROBE) {
		plumber_error_free(error);
		return NULL;
	}
	TRY(error);
	TRY(vec_push(&profile->probed, address));
	return vec_push(&counter->hits, 0);
}

struct plumber_error *counter_place(struct counter *counter, const struct perf_listener *listener)
{
	struct call_profile *profile = counter->profile;
	const char *name = base_name(profile->object.file->module.path);
	AUTO_VEC entry_point_vec entries = { 0 };
	size_t left_out;

	TRY(object_entry_points(&profile->object, &profile->code, &entries, &left_out));
	TRY(keep_to_limit(profile, &entries));
	counter->counts_from = UINT64_MAX;
	vec_for_each(entry, &entries) {
		bool placed;

		TRY(place(counter, entry->address, &placed));
		left_out += !placed;
		/* The target pays from the first probe on. */
		TRY(perf_stream_drain(counter->stream, listener));
	}
	counter->counts_from = clock_now();
	profile->counts_calls = true;
	if (!profile->probed.count)
		return error_new(ERROR_NO_PROBES,
				 "%s has no function with a symbol and call frame information, "
				 "where a probe is safe; install its debug file, or leave out "
				 "--count-calls",
				 name);
	if (!left_out)
		return NULL;
	return warning_add(&profile->warnings, "calls_not_counted", IMPACT_NONE, 0,
			   "calls to %zu function%s of %s are not counted, since a probe there "
			   "might not be safe",
			   left_out, plural(left_out), name);
}

static size_t hottest(const struct counter *counter)
{
	size_t best = 0;

	for (size_t i = 1; i < counter->hits.count; i++)
		if (counter->hits.items[i] > counter->hits.items[best])
			best = i;
	return best;
}

void counter_remove(struct counter *counter)
{
	while (counter->hits.count) {
		const size_t place = hottest(counter);

		if (!counter->hits.items[place])
			break;
		counter->hits.items[place] = 0;
		perf_stream_remove(counter->stream, (uint32_t)place + 1);
	}
	perf_stream_remove_range(counter->stream, TIMER_TAG + 1, UINT32_MAX);
}

static struct plumber_error *refuse(struct counter *counter, uint64_t now)
{
	const struct call_profile *profile = counter->profile;
	const uint64_t elapsed = max_u64(now - counter->window_start, 1);
	const uint64_t busiest = profile->probed.items[hottest(counter)];
	const char *symbol;

	counter_remove(counter);
	object_function_at(&profile->object, busiest, &symbol);
	return error_new(ERROR_MAX_OVERHEAD,
			 "counting %" PRIu64 " calls a second, most of them to %s, would slow the "
			 "process by %.0f%% or more; raise --max-overhead if it can bear that, or "
			 "leave out --count-calls",
			 counter->window_cost / HIT_COST * SECOND / elapsed,
			 symbol ?: "one function",
			 100.0 * (double)counter->window_cost / (double)elapsed);
}

struct plumber_error *counter_hit(struct counter *counter, const struct perf_sample *sample)
{
	struct call_profile *profile = counter->profile;

	if (sample->time - counter->window_start >= counter->window_ns) {
		counter->window_start = sample->time;
		counter->window_cost = 0;
		vec_for_each(hits, &counter->hits)
			*hits = *hits > 0; /* still dearer than those never hit */
	}
	counter->hits.items[sample->tag - 1]++;
	counter->window_cost += HIT_COST;
	if ((double)counter->window_cost > counter->max_overhead * (double)counter->window_ns)
		return refuse(counter, sample->time);
	if (sample->time < counter->counts_from)
		return NULL;
	profile->cost_ns += HIT_COST;
	return profile_add_calls(profile, sample->registers.rip,
				 sample->stack_size >= WORD ? load_u64(sample->stack) : 0, 1);
}

struct plumber_error *counter_lost(struct counter *counter)
{
	counter_remove(counter);
	return error_new(ERROR_MAX_OVERHEAD,
			 "calls came faster than plumber could count them, so the counts would be "
			 "wrong whatever --max-overhead allows; try when the machine is less busy, "
			 "or leave out --count-calls");
}

void counter_free(struct counter *counter)
{
	vec_free(&counter->hits);
}
