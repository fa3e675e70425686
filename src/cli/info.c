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
static enum status report(const struct filter_file_info *file, bool is_json)
{
    const struct filter_spec *spec = filter_spec(file->outline);
    struct filter_stats stats;
    filter_stats(file->outline, &stats);
    struct short_text key_type = key_type_name(spec->key_format);
    uint64_t n_distinct = stats.estimated_distinct_keys;

    const struct report_row rows[] = {
        {"kind", REPORT_TEXT, .text = filter_kind_name(spec->kind)},
        {"key_type", REPORT_TEXT, .text = key_type.text},
        {"key_bytes", REPORT_COUNT,
         .count = spec->key_format.type == KEY_INT ? sizeof(uint64_t) : spec->key_format.hex_bytes},
        {"capacity", REPORT_COUNT, .count = stats.capacity},
        {"max_keys", REPORT_COUNT, .count = filter_stats_max_keys(&stats, *spec)},
        {"layers", REPORT_COUNT, .count = stats.n_layers},
        {"frozen_layers", REPORT_COUNT, .count = stats.n_frozen_layers},
        {"error_rate", REPORT_REAL, .real = spec->error_rate},
        {"keys", REPORT_COUNT, .count = stats.n_keys},
        {"estimated_keys", REPORT_COUNT, .count = n_distinct},
        {"fill", REPORT_REAL, .real = stats.fill},
        {"estimated_error_rate", REPORT_REAL, .real = stats.estimated_error_rate},
        {"bits_per_key", REPORT_REAL,
         .real = n_distinct ? 8.0 * (double)stats.table_bytes / (double)n_distinct : 0},
        {"window_seconds", REPORT_COUNT, .count = spec->window_ms / 1000},
        {"window_norenew", REPORT_COUNT, .count = spec->no_renew},
        {"table_bytes", REPORT_BYTES, .count = stats.table_bytes},
        {"file_bytes", REPORT_BYTES, .count = file->file_bytes},
        {"format_version", REPORT_COUNT, .count = file->format_version},
        {"hash", REPORT_TEXT, .text = file->hash_name},
        {"layout", REPORT_TEXT, .text = file->layout_name},
    };
    return report_print(rows, COUNT_OF(rows), is_json);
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
    status = report(&file, settings->is_json);
    filter_free(file.outline);
    return status;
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
