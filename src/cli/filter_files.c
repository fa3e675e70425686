/* filter_files.c: options, limits and words for filters on the command line. */
#include "cli/filter_files.h"

#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "filter/layout.h"
#include "store/file.h"

static const char *kind_at(unsigned index)
{
    const struct layout *layout = layout_of((enum filter_kind)index);
    return layout ? layout->name : NULL;
}

const struct option_spec shape_options[] = {
    {"kind", 0, OPTION_CHOICE(struct filter_spec, kind, NULL), .choice_at = kind_at,
     .default_value = "bloom",
     .help = "Bloom filters can merge. A cuckoo filter allows deletes. A static one is the "
             "smallest, and takes no adds."},
    {"error", 'e', OPTION_REAL(struct filter_spec, error_rate), .value_name = "P",
     .default_value = "0.001", .help = "The highest share of absent keys reported present."},
    {0},
};

struct filter_memory filter_files_memory(void)
{
    static struct budget machine = {.name = "this machine's memory"};
    machine.limit_bytes = budget_machine_bytes();
    return (struct filter_memory){.budget = &machine};
}

enum status filter_files_check_output(const char *path)
{
    if (strcmp(path, "-") == 0)
        return fail_with(STATUS_INVALID, "a filter cannot go to standard output: name a file");
    struct draft draft;
    enum status status = draft_open(&draft, path, MODE_PRIVATE);
    draft_close(&draft);
    return status;
}

enum status filter_files_open_scratch(const char *beside_path, struct disk_file *file)
{
    char folder[PATH_MAX - 64];
    snprintf(folder, sizeof folder, "%s", beside_path);
    snprintf(file->path, sizeof file->path, "%s/.filterd-spool-XXXXXX", dirname(folder));
    file->size_bytes = 0;
    file->fd = mkostemp(file->path, O_CLOEXEC);
    if (file->fd < 0 || unlink(file->path) < 0)
        return fail_errno("cannot create %s", file->path);
    return STATUS_OK;
}

enum status filter_files_append(struct disk_file *scratch, const void *from, size_t size)
{
    scratch->size_bytes += size;
    return disk_write(scratch, scratch->size_bytes - size, from, size);
}

struct short_text filter_files_summary(const struct filter *filter)
{
    struct filter_stats stats;
    filter_stats(filter, &stats);
    struct short_text summary;
    snprintf(summary.text, sizeof summary.text, "%.32s, %.1f bits a key, error rate %.2g",
             text_size(stats.table_bytes).text,
             8.0 * (double)stats.table_bytes / (double)max_u64(stats.estimated_distinct_keys, 1),
             stats.estimated_error_rate);
    return summary;
}

struct facts facts_of_filter(const struct filter *filter)
{
    const struct filter_spec *spec = filter_spec(filter);
    struct filter_stats stats;
    filter_stats(filter, &stats);
    return (struct facts){.format = spec->key_format,
                          .n_keys = stats.estimated_distinct_keys,
                          .asked_rate = spec->error_rate,
                          .estimated_rate = stats.estimated_error_rate,
                          .fill = stats.fill,
                          .error_rate = fmax(spec->error_rate, stats.estimated_error_rate),
                          .window_s = spec->window_ms / 1000,
                          .no_renew = spec->no_renew,
                          .is_imported = stats.n_frozen_layers > 0};
}

enum status facts_of_file(const char *path, struct facts *out)
{
    struct filter_file_info file;
    enum status status = filter_file_info(path, &file);
    if (status != STATUS_OK)
        return status;
    *out = facts_of_filter(file.outline);
    filter_free(file.outline);
    return STATUS_OK;
}
