#include "cli/monitor/thresholds.h"

#include <stdarg.h>

#include "attach/base/clock.h"
#include "attach/base/units.h"

static void forget_breaches(struct thresholds *thresholds)
{
	vec_for_each(breach, &thresholds->breaches)
		free(breach->message);
	vec_free(&thresholds->breaches);
}

static void watch_free(struct watch *watch)
{
	free(watch->service);
	vec_free(&watch->curve.points);
}

void thresholds_begin_round(struct thresholds *thresholds)
{
	thresholds_free(thresholds);
}

struct plumber_error *thresholds_add(struct thresholds *thresholds, const struct sample *sample)
{
	if (sample->error_code)
		return NULL;
	TRY(vec_push(&thresholds->watches, (struct watch){ .process_key = sample->process_key }));

	struct watch *watch = vec_last(&thresholds->watches);
	watch->leaked = sample->totals[PLUMBER_LEAKED].bytes - sample->suppressed.bytes;
	watch->service = strdup(sample->service);
	return watch->service ? NULL : error_no_memory();
}

struct plumber_error *thresholds_judge(struct thresholds *thresholds)
{
	const struct options *options = thresholds->options;

	if (options->fail_growth.ns)
		return error_new(ERROR_USAGE, "this build has no --fail-growth");
	vec_for_each(first, &thresholds->watches) {
		struct breach breach = { first->service, "fail-over", NULL };
		uint64_t leaked = 0;
		bool told = false;

		vec_for_each(watch, &thresholds->watches) {
			if (strcmp(watch->service, first->service) == 0) {
				told |= watch < first;
				leaked += watch->leaked;
			}
		}
		if (told || !options->has_fail_over || leaked <= options->fail_over)
			continue;
		if (asprintf(&breach.message, "%s has leaked, which is over --fail-over %s",
			     size_text(leaked).text, size_text(options->fail_over).text) < 0)
			return error_no_memory();
		TRY(vec_push(&thresholds->breaches, breach));
	}
	return NULL;
}

void thresholds_free(struct thresholds *thresholds)
{
	forget_breaches(thresholds);
	vec_for_each(watch, &thresholds->watches)
		watch_free(watch);
	vec_free(&thresholds->watches);
}
