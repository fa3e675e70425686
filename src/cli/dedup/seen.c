/* seen.c: finding or making the filter, asking it, and saving it. */
#include "cli/dedup/seen.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/replace.h"
#include "filter/groups.h"
#include "store/file.h"

enum {
    BYTES_PER_KEY = 5, /* English has 4 to 6 bytes a word */
    MIN_CAPACITY = 1000000,
    SAVE_NS_PER_BYTE = 2,
    WORK_PER_SAVE = 20, /* so checkpoints take 5% of the time at most */
};

#define MIN_SAVE_NS UINT64_C(500000000)
#define MIN_CARD_TEXT_BYTES (4 * GiB) /* the CPU is done with less before a card has started */

static enum status check_filter(struct seen *seen, struct facts facts)
{
    if (facts.format.type != KEY_WORDS ||
        (option_given(seen->call, "ngram") && facts.format.span != seen->format.span))
        return fail_with(STATUS_WRONG_KEYS,
                         "%s holds %s keys, and this job makes %s: see --ngram, and build --keys",
                         seen->name, key_type_name(facts.format).text,
                         key_type_name(seen->format).text);
    if (facts.window_s != 0 && !seen->settings->is_read_only)
        return fail_with(STATUS_WRONG_KIND,
                         "%s has a window, so it would forget which inputs it has taken: use a "
                         "filter without one",
                         seen->name);
    seen->format = facts.format;
    seen->reference.facts = facts;
    return STATUS_OK;
}

static enum status open_server(struct seen *seen, const struct filter_spec *spec)
{
    struct facts facts;
    seen->reference.target = &seen->target;
    enum status status = remote_resolve(&seen->settings->remote, seen->call, &seen->target);
    if (status == STATUS_OK)
        status = (enum status)filterd_client_connect(&seen->target.options, &seen->client);
    if (status != STATUS_OK)
        return status;
    status = facts_of_name(seen->client, seen->name, &facts);
    if (status == STATUS_NOT_FOUND && !seen->settings->is_read_only) {
        char capacity[32], rate[32];
        snprintf(capacity, sizeof capacity, "%" PRIu64, spec->capacity);
        snprintf(rate, sizeof rate, "%.17g", spec->error_rate);
        struct short_text type = key_type_name(seen->format);
        const char *args[] = {"FD.RESERVE", seen->name, "BLOOM", "CAPACITY", capacity,
                              "ERROR",      rate,       "KEYS",  type.text};
        status =
            (enum status)filterd_client_command(seen->client, COUNT_OF(args), args, NULL, NULL);
        if (status == STATUS_OK)
            log_info("made the filter %s on the server, for %s keys", seen->name, capacity);
        if (status == STATUS_OK || status == STATUS_EXISTS) /* another worker was first */
            status = facts_of_name(seen->client, seen->name, &facts);
    }
    if (status == STATUS_OK)
        status = check_filter(seen, facts);
    return status == STATUS_OK ? remote_assume_keys(seen->client, seen->name, seen->format)
                               : status;
}

static enum status check_file(struct seen *seen)
{
    struct facts facts;
    enum status status = facts_of_file(seen->name, &facts);
    return status == STATUS_OK ? check_filter(seen, facts) : status;
}

static enum status open_engine(struct seen *seen, uint64_t text_bytes)
{
    struct engine_options options = {.choice = seen->settings->engine};
    if (options.choice == ENGINE_AUTO && text_bytes < MIN_CARD_TEXT_BYTES)
        options.choice = ENGINE_CPU;
    enum status status = check_file(seen);
    return status == STATUS_OK ? reference_load(&seen->reference, options) : status;
}

static uint64_t count_keys(const struct seen *seen)
{
    struct filter_stats stats;
    filter_stats(seen->filter, &stats);
    return stats.n_keys;
}

static enum status load(struct seen *seen)
{
    filter_free(seen->filter);
    seen->filter = NULL;
    enum status status = check_file(seen);
    if (status == STATUS_OK)
        status = filter_file_load(seen->name, filter_files_memory(), &seen->filter);
    if (status == STATUS_OK)
        seen->n_saved_keys = count_keys(seen);
    return status;
}

/* An empty file stands in for a filter that is yet to be saved, so that there is one to lock. */
static enum status lock_file(struct seen *seen)
{
    enum status status = filter_files_check_output(seen->name);
    while (status == STATUS_OK &&
           (status = file_lock_take(&seen->lock, seen->name)) == STATUS_NOT_FOUND) {
        int fd = open(seen->name, O_WRONLY | O_CREAT | O_CLOEXEC, MODE_BY_UMASK);
        status = fd < 0 || close(fd) < 0 ? fail_errno("cannot create %s", seen->name) : STATUS_OK;
    }
    if (status == STATUS_OK)
        seen->lock.size_bytes = (uint64_t)lseek(seen->lock.fd, 0, SEEK_END);
    else
        disk_close(&seen->lock);
    return status;
}

static void plan_checkpoint(struct seen *seen, uint64_t save_ns)
{
    seen->next_save_ns =
        clock_read_ns(CLOCK_BOOTTIME) + WORK_PER_SAVE * max_u64(save_ns, MIN_SAVE_NS);
}

static enum status open_local(struct seen *seen, const struct filter_spec *spec)
{
    enum status status = seen->settings->filter_path ? lock_file(seen) : STATUS_OK;
    if (status != STATUS_OK)
        return status;
    status = seen->lock.size_bytes > 0 ? load(seen)
                                       : filter_new(spec, filter_files_memory(), &seen->filter);
    if (status == STATUS_NO_MEMORY && seen->lock.size_bytes == 0)
        return fail_with(status, "a filter for %" PRIu64 " keys: %s; see --capacity and --error",
                         spec->capacity, status_message());
    if (status == STATUS_OK)
        plan_checkpoint(seen, filter_layer(seen->filter, 0)->size_bytes * SAVE_NS_PER_BYTE);
    return status;
}

static enum status blame(const struct seen *seen, enum status status)
{
    if (status == STATUS_OK)
        return STATUS_OK;
    return fail_with(status, "%s: %s%s", seen->name, status_message(),
                     status == STATUS_FULL ? " (a filter that dedup makes by itself can grow)"
                                           : "");
}

/* As after a merge of filters that were each sized for their own keys. */
static enum status check_rate(const struct seen *seen, struct facts *facts)
{
    *facts = seen->filter ? facts_of_filter(seen->filter) : seen->reference.facts;
    enum status status = seen->client ? facts_of_name(seen->client, seen->name, facts) : STATUS_OK;
    if (status != STATUS_OK || facts->estimated_rate <= 2 * facts->asked_rate)
        return blame(seen, status);
    return fail_with(STATUS_FULL,
                     "%s errs at %.2g, not at the %g that it was made for, so new text passes "
                     "for seen: build it again with a larger --capacity",
                     seen->name, facts->estimated_rate, facts->asked_rate);
}

enum status seen_open(struct seen *seen, struct invocation *call, uint64_t text_bytes)
{
    const struct dedup_settings *settings = call->settings;
    *seen = (struct seen){.settings = settings,
                          .call = call,
                          .name = settings->name ? settings->name : settings->filter_path,
                          .format = {.type = KEY_WORDS, .span = settings->ngram},
                          .lock.fd = -1};
    seen->reference.name = seen->name = seen->name ? seen->name : "the filter";
    struct filter_spec spec = settings->spec;
    spec.key_format = seen->format;
    spec.expansion = FILTER_DEFAULT_EXPANSION;
    if (spec.capacity == 0)
        spec.capacity = max_u64(text_bytes / BYTES_PER_KEY, MIN_CAPACITY);
    enum status status = settings->name           ? open_server(seen, &spec)
                         : settings->is_read_only ? open_engine(seen, text_bytes)
                                                  : open_local(seen, &spec);
    return status == STATUS_OK ? check_rate(seen, &(struct facts){0}) : status;
}

static bool is_unsaved(const struct seen *seen)
{
    return seen->lock.fd >= 0 && seen->filter && count_keys(seen) != seen->n_saved_keys;
}

void seen_close(struct seen *seen)
{
    if (is_unsaved(seen))
        log_info("%s lacks some of this run's n-grams until the same command is finished",
                 seen->name);
    if (seen->lock.fd >= 0 && seen->lock.size_bytes == 0 && file_lock_is_current(&seen->lock))
        unlink(seen->name);
    disk_close(&seen->lock);
    filterd_client_close(seen->client);
    filter_free(seen->filter);
    reference_close(&seen->reference);
}

/* ---- Asking ---- */

enum status seen_judge(struct seen *seen, struct batch *batch)
{
    if (batch->tally.n_records == 0)
        return STATUS_OK;
    struct group_add add = {.n_groups = batch->tally.n_records,
                            .offsets = batch->key_offsets.data,
                            .digests = (const uint64_t *)batch->digests.data,
                            .max_seen_share = seen->settings->max_seen_share,
                            .receipts = batch->receipts.data,
                            .n_threads = seen_judging_threads(seen->settings),
                            .added = (uint8_t *)batch->kept.data,
                            .hits = batch->counts.data};
    struct filterd_keys records = filterd_keys_offsets(
        batch->text.data, (const uint32_t *)batch->text_offsets.data, add.n_groups);
    return blame(seen, seen->filter ? filter_add_groups(seen->filter, &add, NULL)
                                    : (enum status)filterd_client_add_records(
                                          seen->client, seen->name, &records, add.max_seen_share,
                                          add.receipts, add.added, add.hits, NULL));
}

static enum status count_hits(const struct seen *seen, struct filterd_client **client,
                              struct batch *batch)
{
    struct keys records = {.form = KEYS_OFFSETS,
                           .n_keys = batch->tally.n_records,
                           .data = batch->text.data,
                           .offsets = batch->text_offsets.data};
    return reference_count(&seen->reference, client, &records, (uint32_t *)batch->counts.data);
}

enum status seen_screen(const struct seen *seen, struct filterd_client **client,
                        struct batch *batch)
{
    enum status status = count_hits(seen, client, batch);
    for (size_t i = 0; status == STATUS_OK && i < batch->tally.n_records; i++) {
        double n_hits = u32_at(&batch->counts, 2 * i), n_keys = u32_at(&batch->counts, 2 * i + 1);
        bitmap_put((uint8_t *)batch->kept.data, i,
                   n_hits == 0 || n_hits / n_keys <= seen->settings->max_seen_share);
    }
    return blame(seen, status);
}

enum status seen_share(struct seen *seen, struct batch *batch, double *share)
{
    size_t n_hits = 0, n_keys = batch->digests.size / sizeof(uint64_t);
    uint8_t *bits = refill(&batch->output, bitmap_bytes(n_keys));
    if (!bits)
        return fail_no_memory();
    enum status status = STATUS_OK;
    if (seen->filter) {
        filter_query(seen->filter, (const uint64_t *)batch->digests.data, n_keys, bits);
        n_hits = bitmap_count(bits, 0, n_keys);
    } else {
        status = count_hits(seen, &seen->client, batch);
        for (size_t i = 0; status == STATUS_OK && i < batch->tally.n_records; i++) {
            n_hits += u32_at(&batch->counts, 2 * i);
            n_keys += u32_at(&batch->counts, 2 * i + 1);
        }
    }
    *share = (double)n_hits / (double)max_u64(n_keys, 1);
    return blame(seen, status);
}

enum status seen_query(struct seen *seen, const uint64_t *digests, size_t n_keys, uint8_t *bits)
{
    if (seen->client)
        return blame(seen, reference_query(&seen->reference, &seen->client, digests, n_keys, bits));
    filter_query(seen->filter, digests, n_keys, bits);
    return STATUS_OK;
}

enum status seen_add(struct seen *seen, const uint64_t *digests, size_t n_keys, uint8_t *bits)
{
    struct filterd_keys keys = filterd_keys_digests(digests, n_keys);
    size_t n_applied;
    return blame(seen, seen->filter ? filter_add(seen->filter, digests, n_keys, ADD_IF_ABSENT, bits,
                                                 &n_applied, NULL)
                                    : (enum status)filterd_client_add(seen->client, seen->name,
                                                                      &keys, bits, &n_applied));
}

/* ---- Saving ---- */

static enum status save(struct seen *seen)
{
    if (!file_lock_is_current(&seen->lock))
        return fail_with(STATUS_BUSY, "another program replaced or removed %s meanwhile",
                         seen->name);
    enum status status = filter_file_save(seen->filter, seen->name);
    if (status == STATUS_OK)
        seen->n_saved_keys = count_keys(seen);
    return status;
}

bool seen_wants_checkpoint(const struct seen *seen)
{
    return is_unsaved(seen) && clock_read_ns(CLOCK_BOOTTIME) >= seen->next_save_ns;
}

/* The new file has no lock at first. A writer that gets there sooner adds to what was saved. */
enum status seen_checkpoint(struct seen *seen)
{
    uint64_t start_ns = clock_read_ns(CLOCK_BOOTTIME);
    struct disk_file earlier = seen->lock;
    struct facts facts;
    enum status status = save(seen);
    if (status != STATUS_OK)
        return status;
    plan_checkpoint(seen, clock_read_ns(CLOCK_BOOTTIME) - start_ns);
    status = lock_file(seen);
    disk_close(&earlier);
    if (status == STATUS_OK)
        status = facts_of_file(seen->name, &facts);
    return status == STATUS_OK && facts.n_keys != facts_of_filter(seen->filter).n_keys ? load(seen)
                                                                                       : status;
}

enum status seen_finish(struct seen *seen)
{
    struct facts facts;
    enum status status = is_unsaved(seen) ? save(seen) : STATUS_OK;
    if (status == STATUS_OK)
        status = check_rate(seen, &facts);
    if (status != STATUS_OK)
        return status;
    log_info("%s is %.1f%% full, with an error rate of %.2g", seen->name, 100 * facts.fill,
             facts.estimated_rate);
    return STATUS_OK;
}
