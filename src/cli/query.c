/* query.c: `filterd query`, a grep whose pattern is a filter, in a file or on a server. */
#include <inttypes.h>
#include <stdio.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/filter_files.h"
#include "cli/key_options.h"
#include "cli/line_output.h"
#include "cli/remote.h"
#include "filter/foreign/imported.h"
#include "store/lazy_file.h"

enum { EXIT_NO_LINES = 1, EXIT_TROUBLE = 2, MAX_IN_FLIGHT = 4 };

#define DEFAULT_MIN_SHARE 0.8 /* one hit would not do: a long record has false ones */

struct query_settings {
    bool inverts, counts;
    double min_share;
    uint64_t min_hits;
    struct key_settings keys;
    struct remote_settings remote;
};

struct query {
    const struct query_settings *settings;
    const char *name;
    struct filter *filter; /* one of these two */
    struct filterd_client *client;
    struct lazy_file *file;
    struct rwlock lock;
    struct failure unread; /* why one of the reader's threads left a batch unanswered */
    struct keyfile *keyfile;
    double min_share;
    uint64_t n_selected;
};

/* The batch as if each record were one key, which is present if enough of the record's are. */
static struct key_batch judge_records(const struct query *query, struct key_batch batch)
{
    for (size_t i = 0, first = 0; i < batch.n_records; first = batch.record_ends[i++]) {
        size_t n_keys = batch.record_ends[i] - first;
        size_t n_hits = bitmap_count(batch.answers, first, n_keys);
        bitmap_put(batch.record_answers, i,
                   n_hits >= query->settings->min_hits &&
                       (n_keys == 0 || (double)n_hits / (double)n_keys >= query->min_share));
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
    const struct query_settings *settings = query->settings;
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

static enum status open_filter_and_keys(struct query *query, struct invocation *call,
                                        struct keyfile_options *input)
{
    struct facts facts;
    enum status status;
    if (query->settings->remote.server) {
        status = remote_open(&query->settings->remote, call, &query->client);
        if (status == STATUS_OK)
            status = facts_of_name(query->client, query->name, &facts);
    } else {
        status =
            lazy_file_open(query->name, filter_files_memory(), false, &query->filter, &query->file);
        if (status == STATUS_OK)
            facts = facts_of_filter(query->filter);
        input->answer = answer_from_filter;
        input->context = query;
    }
    if (status != STATUS_OK)
        return status;
    if (!key_format_has_records(facts.format) &&
        (option_given(call, "min-share") || option_given(call, "min-hits")))
        return fail_usage(call, "--min-share and --min-hits need words:N keys, not %s keys",
                          key_type_name(facts.format).text);
    input->wants_keys = facts.is_imported;
    return key_files_open_for(facts.format, *input, &query->keyfile);
}

static enum status choose_share(struct query *query, struct invocation *call)
{
    bool goes_by_hits = option_given(call, "min-hits") && query->settings->min_hits > 0;
    query->min_share = query->settings->min_share;
    if (!option_given(call, "min-share") && !goes_by_hits)
        query->min_share = DEFAULT_MIN_SHARE;
    if (query->min_share < 0 || query->min_share > 1)
        return fail_usage(call, "--min-share takes a share from 0 to 1, not %g", query->min_share);
    return STATUS_OK;
}

static void report(const struct query *query)
{
    const struct keyfile_totals *totals = keyfile_totals(query->keyfile);
    struct short_text skipped = keyfile_skipped(totals);
    key_files_warn_short(totals, query->settings->min_hits > 0
                                     ? "they count as absent, unless --min-hits is 0"
                                     : "they count as present");
    if (skipped.text[0])
        log_info("read %" PRIu64 " keys%s", totals->n_keys, skipped.text);
    if (query->settings->counts)
        printf("%" PRIu64 "\n", query->n_selected);
}

static enum status run_query(struct invocation *call)
{
    const struct query_settings *settings = call->settings;
    struct query query = {.settings = settings, .name = call->arguments.items[0]};
    struct keyfile_options input;
    rwlock_init(&query.lock);
    enum status status = key_settings_resolve(&settings->keys, call, 1, &input);
    input.wants_lines = input.prints_lines = !settings->counts;
    if (status == STATUS_OK)
        status = choose_share(&query, call);
    if (status == STATUS_OK)
        status = open_filter_and_keys(&query, call, &input);
    if (status == STATUS_OK)
        status = query.client ? query_server(&query)
                              : key_files_read(query.keyfile, NULL, select_lines, &query);
    if (status == STATUS_OK)
        report(&query);
    call->exit_code = query.n_selected > 0 ? 0 : EXIT_NO_LINES;
    keyfile_close(query.keyfile);
    filterd_client_close(query.client);
    filter_free(query.filter);
    lazy_file_close(query.file);
    return status != STATUS_OK && query.unread.status != STATUS_OK ? failure_report(&query.unread)
                                                                   : status;
}

static const struct option_spec query_options[] = {
    {"invert-match", 'v', OPTION_FLAG(struct query_settings, inverts),
     .help = "Select the lines whose key is absent, which is certain."},
    {"count", 'c', OPTION_FLAG(struct query_settings, counts),
     .help = "Print only how many lines were selected, in all the inputs together."},
    {"min-share", 0, OPTION_REAL(struct query_settings, min_share), .value_name = "S",
     .default_help = "0.8, or 0 if you give a --min-hits of 1 or more",
     .help = "With words:N keys, a line is present if at least this share of its keys is."},
    {"min-hits", 0, OPTION_COUNT(struct query_settings, min_hits), .default_value = "1",
     .help = "It also needs this many keys present. With 0, a line that is too short to have a key "
             "counts as present."},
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
        "  filterd query --server localhost:7379 known files.csv --column sha1",
    .groups = {{"Options", query_options, 0},
               {"Key files", key_options, offsetof(struct query_settings, keys)},
               {"Server", remote_options, offsetof(struct query_settings, remote)}},
    .settings_bytes = sizeof(struct query_settings),
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .failure_exit_code = EXIT_TROUBLE,
    .run = run_query,
};
