/* dedup.c: `filterd dedup`, from JSON lines to the same without the text that was seen before. */
#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/dedup/documents.h"
#include "cli/dedup/history.h"
#include "cli/dedup/pipeline.h"
#include "cli/dedup/shard.h"

enum { MAX_THREADS = 256 };

static enum status check_options(struct invocation *call, const struct dedup_settings *settings)
{
    if (!settings->remote.server != !settings->name)
        return fail_usage(call, "--server and --name go together");
    if (settings->name && settings->filter_path)
        return fail_usage(call, "give --filter or --server, not both");
    if (settings->is_read_only && !settings->name && !settings->filter_path)
        return fail_usage(call, "--read-only needs --filter, or --server and --name");
    if (!(settings->max_seen_share >= 0 && settings->max_seen_share <= 1))
        return fail_usage(call, "--max-seen takes a share from 0 to 1");
    if (!settings->directory[0])
        return fail_usage(call, "--output needs the name of a folder");
    return STATUS_OK;
}

/* Stands for all that an output depends on, but for the input and the marks in the filter. */
static uint64_t hash_job(const struct seen *seen)
{
    const struct dedup_settings *settings = seen->settings;
    uint64_t facts[] = {history_rule(settings), settings->annotates, settings->is_read_only,
                        XXH3_64bits(settings->field, strlen(settings->field)),
                        seen->reference.entry ? disk_stamp(settings->filter_path) : 0};
    return XXH3_64bits(facts, sizeof facts);
}

static enum status drop_done_shards(struct seen *seen, uint64_t job, struct shard *shards,
                                    size_t *n_shards)
{
    size_t n_left = 0;
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < *n_shards; i++) {
        uint64_t mark;
        bool is_done = shard_find_mark(&shards[i], seen->settings->directory, job, &mark);
        if (is_done && seen->settings->is_read_only)
            is_done = !seen->client; /* a server's filter may have changed */
        else if (is_done)
            status = history_has(seen, mark, &is_done);
        if (!is_done)
            shards[n_left++] = shards[i];
    }
    if (status == STATUS_OK && n_left < *n_shards)
        log_info("skipping %zu of %zu inputs, which are already done", *n_shards - n_left,
                 *n_shards);
    *n_shards = n_left;
    return status;
}

static void report(const struct dedup_settings *settings, const struct tally *total,
                   uint64_t start_ns)
{
    struct buffer line = {0};
    buffer_printf(&line, "%s ", settings->annotates ? "marked" : "removed");
    if (settings->unit == UNIT_PARAGRAPH)
        buffer_printf(&line, "%" PRIu64 " of %" PRIu64 " paragraphs and ", total->n_removed,
                      total->n_records);
    log_info("%s%" PRIu64 " of %" PRIu64 " documents: %.1f%% of %s of text, in %.2f s",
             line.failed ? "" : line.data, total->n_dropped, total->n_documents,
             100.0 * (double)total->removed_bytes / (double)max_u64(total->text_bytes, 1),
             text_size(total->text_bytes).text, (double)(clock_monotonic_ns() - start_ns) / 1e9);
    buffer_free(&line);
}

static enum status run_job(struct invocation *call, struct shard *shards, size_t n_shards)
{
    const struct dedup_settings *settings = call->settings;
    uint64_t start_ns = clock_monotonic_ns(), text_bytes = 0;
    for (size_t i = 0; i < n_shards; i++)
        text_bytes += shards[i].text_bytes;
    struct seen seen;
    struct tally total = {0};
    enum status status = seen_open(&seen, call, text_bytes);
    uint64_t job = hash_job(&seen);
    if (status == STATUS_OK)
        status = drop_done_shards(&seen, job, shards, &n_shards);
    if (status == STATUS_OK && !settings->is_read_only)
        status = history_admit(&seen, shards, n_shards);
    if (status == STATUS_OK)
        status = pipeline_run(&seen, shards, n_shards, job, &total);
    if (status == STATUS_OK)
        status = seen_finish(&seen);
    if (status == STATUS_OK && n_shards > 0)
        report(settings, &total, start_ns);
    seen_close(&seen);
    return status;
}

static enum status run_dedup(struct invocation *call)
{
    struct dedup_settings *settings = call->settings;
    if (settings->n_threads == 0)
        settings->n_threads = (uint32_t)min_u64((uint64_t)omp_get_max_threads(), MAX_THREADS);
    struct shard *shards = NULL;
    enum status status = check_options(call, settings);
    if (status == STATUS_OK)
        status = shards_list(&call->arguments, settings->directory, &shards);
    if (status == STATUS_OK)
        status = disk_make_directory(settings->directory, "folder", ACCESSPERMS);
    if (status == STATUS_OK)
        status = run_job(call, shards, call->arguments.n_items);
    free(shards);
    return status;
}

#define SETTINGS struct dedup_settings

static const struct option_spec dedup_options[] = {
    {"output", 'o', OPTION_PATH(SETTINGS, directory), .value_name = "DIR", .required = true,
     .help = "The folder for the outputs, which is made if need be. No file in it is replaced."},
    {"field", 0, OPTION_TEXT(SETTINGS, field), .value_name = "NAME", .default_value = "text",
     .help = "The field that holds the text. OUTER.INNER names one within an object."},
    {"unit", 0, OPTION_CHOICE(SETTINGS, unit, "paragraph", "document"),
     .default_value = "paragraph",
     .help = "What is kept or removed as a whole. A paragraph is a line of the text."},
    {"ngram", 0, OPTION_COUNT(SETTINGS, ngram), .min = 1, .max = KEY_MAX_SPAN,
     .default_value = "13",
     .help = "The words in an n-gram. If it is not given, a filter that exists has its own."},
    {"max-seen", 0, OPTION_REAL(SETTINGS, max_seen_share), .value_name = "SHARE",
     .default_value = "0.8",
     .help = "Remove a unit if more than this share of its n-grams was seen."},
    {"annotate", 0, OPTION_FLAG(SETTINGS, annotates),
     .help = "Remove nothing, and add the field " SPANS_FIELD " with the byte ranges instead."},
    {"threads", 0, OPTION_COUNT(SETTINGS, n_threads), .min = 1, .max = MAX_THREADS,
     .default_help = "one a core", .help = "The output is the same for any number."},
    {0},
};

static const struct option_spec filter_options[] = {
    {"filter", 'f', OPTION_PATH(SETTINGS, filter_path),
     .default_help = "one that lasts for this run",
     .help = "A filter file to start from and to save. It is made if there is none."},
    {"name", 0, OPTION_TEXT(SETTINGS, name), .value_name = "NAME",
     .help = "With --server, the filter that all workers share. It is made if there is none."},
    {"read-only", 0, OPTION_FLAG(SETTINGS, is_read_only),
     .help = "Add nothing: remove only what the filter already holds, such as benchmarks."},
    {"allow-copies", 0, OPTION_FLAG(SETTINGS, allows_copies),
     .help = "Take a copy or another version of an input that the filter has taken before, though "
             "that may empty it."},
    {"capacity", 'n', OPTION_COUNT(SETTINGS, spec.capacity), .min = 1,
     .default_help = "by the size of the inputs",
     .help = "How many n-grams a new filter has room for before it grows."},
    {"error", 'e', OPTION_REAL(SETTINGS, spec.error_rate), .value_name = "P",
     .default_value = "0.001",
     .help = "The highest share of unseen n-grams that a new filter takes for seen."},
    {"engine", 0, OPTION_CHOICE(SETTINGS, engine, "auto", "cpu", "gpu"), .default_value = "auto",
     .help = "What answers --read-only with --filter. auto takes the GPU for a large job."},
    {0},
};

const struct subcommand dedup_subcommand = {
    .name = "dedup",
    .summary = "remove repeated or forbidden text from JSON lines",
    .usage = "INPUT... -o DIR [--filter FILE] [OPTION...]\n"
             "INPUT... -o DIR --server HOST:PORT --name NAME [OPTION...]",
    .description =
        "Writes each input to a file of the same name and compression in DIR, without the "
        "paragraphs whose n-grams were mostly seen before. Every other byte stays, but a document "
        "that is left with no text is dropped. If it is stopped, run the same command again.\n"
        "  filterd dedup shards/*.jsonl.gz -o unique --filter seen.flt\n"
        "  filterd build tests.jsonl --field question --keys words:13 -o tests.flt\n"
        "  filterd dedup unique/* -o clean --filter tests.flt --read-only",
    .groups = {{"Options", dedup_options, 0},
               {"Filter", filter_options, 0},
               {"Server", remote_options, offsetof(SETTINGS, remote)}},
    .settings_bytes = sizeof(SETTINGS),
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .run = run_dedup,
};
