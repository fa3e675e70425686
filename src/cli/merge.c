/* merge.c: `filterd merge`, the union of Bloom filter files. It holds two at a time. */
#include "filter/merge.h"

#include <inttypes.h>

#include "base/log.h"
#include "cli/filter_files.h"
#include "cli/replace.h"
#include "cli/subcommand.h"
#include "store/file.h"

struct merge_settings {
    const char *output;
    bool force;
};

/* The union holds at most the sum of the inputs' keys. */
static enum status check_output_early(const struct merge_settings *settings,
                                      const struct text_list *paths)
{
    struct facts most = {0};
    for (size_t i = 0; i < paths->n_items; i++) {
        uint64_t n_earlier_keys = most.n_keys;
        enum status status = facts_of_file(paths->items[i], &most);
        if (status != STATUS_OK)
            return status;
        most.n_keys += n_earlier_keys;
    }
    return replace_check_file(settings->output, &most, settings->force);
}

static enum status save(const struct merge_settings *settings, const struct filter *filter)
{
    struct facts facts = facts_of_filter(filter);
    enum status status = replace_check_file(settings->output, &facts, settings->force);
    return status == STATUS_OK ? filter_file_save(filter, settings->output) : status;
}

static enum status merge_file(struct filter *into, const char *into_path, const char *path)
{
    struct filter *from;
    enum status status = filter_file_load(path, filter_files_memory(), &from);
    if (status != STATUS_OK)
        return status;
    struct merge merge;
    status = merge_begin(into, from, &merge);
    while (status == STATUS_OK && !merge.done)
        status = merge_step(&merge, into, from, NULL);
    filter_free(from);
    if (status == STATUS_OK)
        return STATUS_OK;
    return fail_with(status,
                     "cannot merge %s with %s: %s (merge takes Bloom filters built with the same "
                     "--capacity, --error and --keys)",
                     path, into_path, status_message());
}

static void report(const char *path, const struct filter *filter)
{
    struct filter_stats stats;
    filter_stats(filter, &stats);
    log_info("merged into %s: about %" PRIu64 " distinct keys, %s", path,
             stats.estimated_distinct_keys, filter_files_summary(filter).text);
    if (stats.estimated_error_rate > filter_spec(filter)->error_rate)
        log_warning("that is above the error rate of %g that was asked for: build the parts with "
                    "a --capacity for all their keys together",
                    filter_spec(filter)->error_rate);
}

static enum status run_merge(struct invocation *call)
{
    const struct merge_settings *settings = call->settings;
    const char **paths = call->arguments.items;
    struct filter *filter = NULL;
    struct disk_file lock;
    (void)file_lock_take(&lock, settings->output);
    enum status status = check_output_early(settings, &call->arguments);
    if (status == STATUS_OK)
        status = filter_file_load(paths[0], filter_files_memory(), &filter);
    for (size_t i = 1; status == STATUS_OK && i < call->arguments.n_items; i++)
        status = merge_file(filter, paths[0], paths[i]);
    if (status == STATUS_OK)
        status = save(settings, filter);
    if (status == STATUS_OK)
        report(settings->output, filter);
    disk_close(&lock);
    filter_free(filter);
    return status;
}

static const struct option_spec merge_options[] = {
    {"output", 'o', OPTION_PATH(struct merge_settings, output), .required = true,
     .help = "The filter file to write, which may be one of the inputs."},
    FORCE_OPTION(struct merge_settings),
    {0},
};

const struct subcommand merge_subcommand = {
    .name = "merge",
    .summary = "join Bloom filter files into one",
    .usage = "FILE... -o FILE [--force]",
    .description =
        "Writes a filter that holds the keys of all the inputs, and reports its error rate. Build "
        "each input with the same --error and --keys, and a --capacity for all the keys.\n"
        "  filterd merge monday.flt tuesday.flt -o week.flt",
    .groups = {{"Options", merge_options, 0}},
    .settings_bytes = sizeof(struct merge_settings),
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .run = run_merge,
};
