/* info.c: `filterd info`, what a filter file says about itself. */
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/subcommand.h"
#include "store/dump.h"
#include "store/file.h"

struct info_settings {
    bool is_json, is_quick;
};

/* Names that FD.INFO also has mean the same here. */
static void report_filter(struct report *report, const struct filter *filter)
{
    const struct filter_spec *spec = filter_spec(filter);
    struct filter_stats stats;
    filter_stats(filter, &stats);
    enum key_type key_type = spec->key_format.type;
    uint64_t n_distinct = stats.estimated_distinct_keys;

    report_text(report, "kind", filter_kind_name(spec->kind));
    report_text(report, "key_type", key_type_name(key_type));
    report_count(report, "key_bytes",
                 key_type == KEY_INT ? sizeof(uint64_t) : spec->key_format.hex_bytes);
    report_count(report, "capacity", stats.capacity);
    report_count(report, "layers", stats.n_layers);
    report_real(report, "error_rate", spec->error_rate);
    report_count(report, "keys", stats.n_keys);
    report_count(report, "estimated_keys", n_distinct);
    report_real(report, "fill", stats.fill);
    report_real(report, "estimated_error_rate", stats.estimated_error_rate);
    report_real(report, "bits_per_key",
                n_distinct ? 8.0 * (double)stats.table_bytes / (double)n_distinct : 0);
    report_count(report, "window_seconds", spec->window_ms / 1000);
    report_count(report, "window_norenew", spec->no_renew);
    report_bytes(report, "table_bytes", stats.table_bytes);
}

/* Reading a chunk checks it. */
static enum status verify(const char *path)
{
    struct dump_reader *file;
    enum status status = dump_reader_open(path, &file);
    if (status != STATUS_OK)
        return status;
    struct progress progress = progress_start("verifying");
    uint64_t cursor, read_bytes = 0;
    struct bytes chunk;
    while ((status = dump_reader_next(file, &cursor, &chunk)) == STATUS_OK && cursor != 0) {
        read_bytes += chunk.size;
        progress_show(&progress, read_bytes, dump_reader_file_bytes(file), 0);
    }
    progress_end(&progress);
    dump_reader_close(file);
    return status;
}

static enum status run_info(struct invocation *call)
{
    const struct info_settings *settings = call->settings;
    struct filter_file_info file;
    const char *path = call->arguments.items[0];
    enum status status = settings->is_quick ? STATUS_OK : verify(path);
    if (status == STATUS_OK)
        status = filter_file_info(path, &file);
    if (status != STATUS_OK)
        return status;
    struct report report = {.is_json = settings->is_json};
    report_filter(&report, file.outline);
    report_bytes(&report, "file_bytes", file.file_bytes);
    report_count(&report, "format_version", file.format_version);
    report_text(&report, "hash", file.hash_name);
    report_text(&report, "layout", file.layout_name);
    filter_free(file.outline);
    return report_finish(&report);
}

static const struct option_spec info_options[] = {
    {"json", 0, OPTION_FLAG(struct info_settings, is_json), .help = "Print one JSON object."},
    {"quick", 0, OPTION_FLAG(struct info_settings, is_quick),
     .help = "Read only the description, and leave the tables unverified."},
    {0},
};

const struct subcommand info_subcommand = {
    .name = "info",
    .summary = "describe a filter file",
    .usage = "FILE [--json] [--quick]",
    .description = "Verifies the file's checksums, and prints the filter's kind, key type, counts, "
                   "error rate and size.",
    .groups = {{"Options", info_options, 0}},
    .settings_bytes = sizeof(struct info_settings),
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_info,
};
