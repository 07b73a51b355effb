#include "cli/findings.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"
#include "cli/diagnosis.h"

struct plumber_error *findings_scan(struct job *job, struct findings *findings)
{
	struct scan_options scan_options = job->options->scan;

	if (job->options->suppressions)
		TRY(suppressions_read(job->options->suppressions, &findings->suppressions));
	vec_for_each(rule, &findings->suppressions.rules)
		scan_options.name_every_group |= rule->pattern != NULL;
	TRY(job_scan(job, scan_options));
	suppressions_apply(&findings->suppressions, job->scan);
	return NULL;
}

struct plumber_error *findings_diagnose(const struct job *job, struct findings *findings)
{
	const uint64_t start = clock_now();

	TRY(census_take(job->scan, LEAKED_GROUPS_SHOWN, &findings->census));
	if (job->options->verbose)
		fprintf(stderr, "plumber: census %s\n", duration_text(clock_now() - start).text);
	return diagnose(job, findings);
}

/* The verdicts are worth having without what did not fit. */
static struct plumber_error *unless_too_large(struct plumber_error *error, bool *done)
{
	*done = !error;
	if (!error || (error->code != ERROR_MAX_MEMORY && error->code != ERROR_TOO_LARGE))
		return error;
	plumber_error_free(error);
	return NULL;
}

struct plumber_error *findings_break_down(const struct job *job, size_t top,
					  struct findings *findings)
{
	TRY(unless_too_large(inventory_take(job->scan, &findings->types), &findings->has_types));
	return unless_too_large(owners_find(job->scan, top, &findings->owners),
				&findings->has_owners);
}

void findings_free(struct findings *findings)
{
	suppressions_free(&findings->suppressions);
	census_free(&findings->census);
	free(findings->diagnosis.message);
	free(findings->diagnosis.next);
	inventory_free(&findings->types);
	owners_free(&findings->owners);
}
