/* query.c: `filterd query`, a grep whose pattern is a filter, in a file or on a server. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/filter_files.h"
#include "cli/key_options.h"
#include "cli/line_output.h"
#include "cli/remote.h"
#include "cli/screen/screen.h"
#include "filter/foreign/imported.h"
#include "store/lazy_file.h"

enum { EXIT_NO_LINES = 1, EXIT_TROUBLE = 2, MAX_IN_FLIGHT = 4 };

#define DEFAULT_MIN_SHARE 0.8 /* one hit would not do: a long record has false ones */

struct query_settings {
    struct screen_settings rule;
    const char *filter_path;
    struct key_settings keys;
    struct remote_settings remote;
};

struct query {
    struct screen_settings rule;
    const char *name;
    struct filter *filter; /* one of these two */
    struct filterd_client *client;
    struct lazy_file *file;
    struct rwlock lock;
    struct failure unread; /* why one of the reader's threads left a batch unanswered */
    struct keyfile *keyfile;
    uint64_t n_selected;
};

/* The batch as if each record were one key, which is present if enough of the record's are. */
static struct key_batch judge_records(const struct query *query, struct key_batch batch)
{
    for (size_t i = 0, first = 0; i < batch.n_records; first = batch.record_ends[i++]) {
        size_t n_keys = batch.record_ends[i] - first;
        size_t n_hits = bitmap_count(batch.answers, first, n_keys);
        bitmap_put(batch.record_answers, i,
                   n_hits >= query->rule.min_hits &&
                       query_has_share(n_hits, n_keys, query->rule.min_share));
    }
    batch.n_keys = batch.n_records;
    batch.answers = batch.record_answers;
    return batch;
}

static enum status select_lines(void *context, const struct key_batch *answered)
{
    struct query *query = context;
    if (query->unread.status != STATUS_OK)
        return query->unread.status;
    struct key_batch judged = answered->n_records ? judge_records(query, *answered) : *answered;
    const struct key_batch *batch = &judged;
    const struct screen_settings *settings = &query->rule;
    size_t n_present = bitmap_count(batch->answers, 0, batch->n_keys);
    size_t n_selected = settings->inverts ? batch->n_keys - n_present : n_present;
    query->n_selected += n_selected;
    enum status status = settings->counts ? STATUS_OK : line_output_header(batch);
    if (status == STATUS_OK && !settings->counts && n_selected > 0)
        status = line_output_print(batch, !settings->inverts);
    return status;
}

static void answer_from_filter(void *context, struct key_batch *batch)
{
    struct query *query = context;
    if (query->unread.status == STATUS_OK)
        failure_note(&query->unread,
                     lazy_file_read(query->file, &query->lock, batch->digests, batch->n_keys));
    if (batch->keys.offsets) /* such a file is read whole when it is opened */
        imported_query(query->filter, &batch->keys, 0, batch->n_keys, batch->answers);
    else if (query->unread.status == STATUS_OK)
        filter_query(query->filter, batch->digests, batch->n_keys, batch->answers);
}

static enum status send_batch(struct query *query, const struct key_batch *batch)
{
    struct filterd_keys keys = remote_keys(batch);
    enum status status =
        remote_assume_keys(query->client, query->name, keyfile_totals(query->keyfile)->format);
    if (status != STATUS_OK)
        return status;
    return (enum status)filterd_client_send_keys(query->client, FILTERD_QUERY, query->name, &keys);
}

/* One long record can have more keys than a request may hold, so the client splits the batch. */
static enum status ask_about_records(void *context, const struct key_batch *batch)
{
    struct query *query = context;
    struct filterd_keys keys = remote_keys(batch);
    enum status status =
        remote_assume_keys(query->client, query->name, keyfile_totals(query->keyfile)->format);
    if (status == STATUS_OK)
        status =
            (enum status)filterd_client_query(query->client, query->name, &keys, batch->answers);
    return status == STATUS_OK ? select_lines(query, batch) : status;
}

/* Sends while there are keys at hand, and otherwise takes a reply: a pause in the input delays no
 * line that came before it. */
static enum status query_server(struct query *query)
{
    if (key_format_has_records(keyfile_totals(query->keyfile)->format))
        return key_files_read(query->keyfile, NULL, ask_about_records, query);
    struct key_batch *in_flight[MAX_IN_FLIGHT];
    uint64_t n_sent = 0, n_received = 0;
    bool has_input = true;
    enum status status = STATUS_OK, input_status = STATUS_OK;
    while (status == STATUS_OK && (has_input || n_received < n_sent)) {
        uint64_t n_waiting = n_sent - n_received;
        struct key_batch *batch;
        if (has_input &&
            (n_waiting == 0 || (n_waiting < MAX_IN_FLIGHT && keyfile_is_ready(query->keyfile)))) {
            input_status = keyfile_next(query->keyfile, &batch);
            has_input = batch != NULL;
            if (!has_input)
                continue;
            in_flight[n_sent++ % MAX_IN_FLIGHT] = batch;
            status = send_batch(query, batch);
        } else {
            batch = in_flight[n_received++ % MAX_IN_FLIGHT];
            status = (enum status)filterd_client_receive_bits(query->client, batch->n_keys,
                                                              batch->answers);
            if (status == STATUS_OK)
                status = select_lines(query, batch);
            keyfile_release(query->keyfile);
        }
    }
    return status != STATUS_OK ? status : input_status;
}

static void report(const struct query *query)
{
    const struct keyfile_totals *totals = keyfile_totals(query->keyfile);
    struct short_text skipped = keyfile_skipped(totals);
    key_files_warn_short(totals, query->rule.min_hits > 0
                                     ? "they count as absent, unless --min-hits is 0"
                                     : "they count as present");
    if (skipped.text[0])
        log_info("read %" PRIu64 " keys%s", totals->n_keys, skipped.text);
}

static enum status query_lines(struct query *query, struct facts facts,
                               struct keyfile_options input)
{
    enum status status = STATUS_OK;
    rwlock_init(&query->lock);
    if (!query->client) {
        status =
            lazy_file_open(query->name, filter_files_memory(), false, &query->filter, &query->file);
        if (status == STATUS_OK)
            facts = facts_of_filter(query->filter);
        input.answer = answer_from_filter;
        input.context = query;
    }
    input.wants_keys = facts.is_imported;
    if (status == STATUS_OK)
        status = key_files_open_for(facts.format, input, &query->keyfile);
    if (status == STATUS_OK)
        status = query->client ? query_server(query)
                               : key_files_read(query->keyfile, NULL, select_lines, query);
    if (status == STATUS_OK)
        report(query);
    keyfile_close(query->keyfile);
    filter_free(query->filter);
    lazy_file_close(query->file);
    return status != STATUS_OK && query->unread.status != STATUS_OK ? failure_report(&query->unread)
                                                                    : status;
}

static enum status check_usage(const struct query_settings *settings, struct invocation *call,
                               const struct keyfile_options *input)
{
    const struct screen_settings *rule = &settings->rule;
    if (rule->min_share < 0 || rule->min_share > 1)
        return fail_usage(call, "--min-share takes a share from 0 to 1, not %g", rule->min_share);
    if (settings->remote.server && (settings->filter_path || option_given(call, "engine")))
        return fail_usage(call, "--filter and --engine are for a file, not for --server");
    if ((rule->mate && !rule->counts) != (rule->mate_output != NULL))
        return fail_usage(call, "give --mate with either --mate-output or --count");
    bool reads_standard_input = input->n_paths == 0 || strcmp(input->paths[0], "-") == 0;
    if (rule->mate && (input->n_paths > 1 || (reads_standard_input && !strcmp(rule->mate, "-"))))
        return fail_usage(call, "--mate goes with one other input");
    if (rule->mate_output &&
        fnmatch("@(-|*.@(gz|bgz|bz2|xz|zst))", rule->mate_output, FNM_EXTMATCH) == 0)
        return fail_usage(call, "--mate-output takes a file for plain text, or a pipe such as "
                                ">(gzip > FILE.gz)");
    return STATUS_OK;
}

static enum status choose_rule(struct screen_settings *rule, struct invocation *call,
                               struct key_format format)
{
    bool has_hits = option_given(call, "min-hits"), has_share = option_given(call, "min-share");
    if (!key_format_has_records(format) && (has_hits || has_share))
        return fail_usage(call,
                          "--min-share and --min-hits need words:N or kmers:K keys, not %s keys",
                          key_type_name(format).text);
    if (format.type != KEY_KMERS && (rule->mate || option_given(call, "engine")))
        return fail_usage(call, "--mate and --engine need kmers:K keys, not %s keys",
                          key_type_name(format).text);
    rule->rules_out_chance = format.type == KEY_KMERS && !has_hits;
    rule->min_hits = has_hits ? rule->min_hits : 1;
    if (!has_share && (has_hits ? rule->min_hits == 0 : format.type != KEY_KMERS))
        rule->min_share = DEFAULT_MIN_SHARE;
    return STATUS_OK;
}

static enum status run_query(struct invocation *call)
{
    const struct query_settings *settings = call->settings;
    const char *path = settings->filter_path;
    if (!path && call->arguments.n_items == 0)
        return fail_usage(call, "give a filter's FILE, or its NAME with --server");
    struct query query = {settings->rule, .name = path ? path : call->arguments.items[0]};
    struct remote_target target;
    struct reference reference = {query.name, .target = settings->remote.server ? &target : NULL};
    struct keyfile_options input;
    enum status status = key_settings_resolve(&settings->keys, call, path ? 0 : 1, &input);
    input.wants_lines = input.prints_lines = !query.rule.counts;
    if (status == STATUS_OK)
        status = check_usage(settings, call, &input);
    if (status == STATUS_OK && reference.target &&
        (status = remote_resolve(&settings->remote, call, &target)) == STATUS_OK)
        status = (enum status)filterd_client_connect(&target.options, &query.client);
    if (status == STATUS_OK)
        status = query.client ? facts_of_name(query.client, query.name, &reference.facts)
                              : facts_of_file(query.name, &reference.facts);
    if (status == STATUS_OK)
        status = choose_rule(&query.rule, call, reference.facts.format);
    if (status == STATUS_OK)
        status = reference.facts.format.type == KEY_KMERS
                     ? screen_reads(&query.rule, &reference, input, &query.n_selected)
                     : query_lines(&query, reference.facts, input);
    if (status == STATUS_OK && query.rule.counts)
        printf("%" PRIu64 "\n", query.n_selected);
    call->exit_code = query.n_selected > 0 ? 0 : EXIT_NO_LINES;
    filterd_client_close(query.client);
    return status;
}

#define SETTINGS struct query_settings

static const struct option_spec query_options[] = {
    {"filter", 0, OPTION_PATH(SETTINGS, filter_path), .default_help = "the first argument",
     .help = "The filter file."},
    {"invert-match", 'v', OPTION_FLAG(SETTINGS, rule.inverts),
     .help = "Select the lines whose key is absent, which is certain, or the other records."},
    {"count", 'c', OPTION_FLAG(SETTINGS, rule.counts),
     .help = "Print only how many lines were selected, in all the inputs together."},
    {"min-share", 0, OPTION_REAL(SETTINGS, rule.min_share), .value_name = "S",
     .default_help = "0.8, but 0 for kmers:K keys, or if you give a --min-hits of 1 or more",
     .help = "With words:N or kmers:K keys, a record is present if at least this share of its keys "
             "is."},
    {"min-hits", 0, OPTION_COUNT(SETTINGS, rule.min_hits),
     .default_help = "1, but for kmers:K keys as many distinct ones as chance gives one read in a "
                     "million, or else all",
     .help = "It also needs this many keys present. With 0, a record that is too short to have a "
             "key counts as present."},
    {0},
};

static const struct option_spec read_options[] = {
    {"mate", 0, OPTION_PATH(SETTINGS, rule.mate),
     .help = "The mates of the input's reads, in the same order. A pair is selected as one."},
    {"mate-output", 0, OPTION_PATH(SETTINGS, rule.mate_output),
     .help = "Where the selected mates go."},
    {"engine", 0, OPTION_CHOICE(SETTINGS, rule.engine, "auto", "cpu", "gpu"),
     .default_value = "auto",
     .help = "What answers from a file. auto takes the GPU for a large job."},
    {0},
};

const struct subcommand query_subcommand = {
    .name = "query",
    .summary = "print the lines whose key is in a filter",
    .usage = "FILE [INPUT...] [OPTION...]\n--server HOST:PORT NAME [INPUT...] [OPTION...]",
    .description =
        "Reads the inputs, or standard input, and prints each whole line whose key is present, in "
        "order, under a table's header. As with grep, the exit status is 0 if a line was selected, "
        "1 if none was, and 2 after an error.\n"
        "  filterd query words.flt -v < essay-words.txt\n"
        "  filterd query host.flt -v reads.fq.gz > clean.fq\n"
        "  filterd query --server localhost:7379 known files.csv --column sha1",
    .groups = {{"Options", query_options, 0},
               {"Sequencing reads", read_options, 0},
               {"Key files", key_options, offsetof(struct query_settings, keys)},
               {"Server", remote_options, offsetof(struct query_settings, remote)}},
    .settings_bytes = sizeof(struct query_settings),
    .max_arguments = ARGUMENTS_ANY,
    .failure_exit_code = EXIT_TROUBLE,
    .run = run_query,
};
