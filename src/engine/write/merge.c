/* merge.c: FD.MERGE, a step at a time under both filters' locks. */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/info.h"
#include "engine/write/edit.h"
#include "engine/write/write.h"
#include "filter/merge.h"

struct pair {
    struct access *access;
    struct entry *into, *from;
};

static void lock_pair(struct pair pair)
{
    if (pair.access->transaction) {
        entry_begin_write(pair.access, pair.into);
        entry_begin_read(pair.access, pair.from);
        return;
    }
    access_throttle(pair.access, WRITE_BULK);
    entries_lock_pair(pair.access, pair.into, pair.from);
}

static void unlock_pair(struct pair pair)
{
    if (pair.from != pair.into)
        entry_end_read(pair.access, pair.from);
    entry_end_write(pair.access, pair.into);
}

/* *table_bytes is what the merge has to go through. */
static enum status begin(struct pair pair, struct merge *merge, uint64_t *table_bytes)
{
    lock_pair(pair);
    enum status status = merge_begin(pair.into->filter, pair.from->filter, merge);
    *table_bytes = filter_table_bytes(pair.from->filter);
    access_rests_on(pair.access, durable_place(pair.into)->position);
    unlock_pair(pair);
    return status;
}

static enum status step(struct pair pair, struct merge *merge)
{
    struct edit edit;
    lock_pair(pair);
    enum status status = edit_open(&edit, pair.access, pair.into);
    if (status == STATUS_OK) {
        status = merge_step(merge, pair.into->filter, pair.from->filter, edit.effects);
        edit_close(&edit);
    }
    unlock_pair(pair);
    return status;
}

/* The log's room for all of the source is secured first, so that it is not refused half way. */
static enum status merge_pair(struct pair pair, bool *began)
{
    enum { STEP_BYTES = 256 * KiB };
    struct merge merge;
    uint64_t left_bytes;
    enum status status = begin(pair, &merge, &left_bytes);
    if (status != STATUS_OK || pair.from == pair.into)
        return status;
    left_bytes += left_bytes / 1024 + 16 * KiB; /* headers and counts */
    struct store *store = pair.access->engine->store;
    struct transaction *transaction = pair.access->transaction;
    bool promises = store && !transaction;
    if (store)
        status = promises ? store_promise_room(store, left_bytes)
                          : commit_reserve(&transaction->commit, left_bytes);
    for (bool is_last = status != STATUS_OK; !is_last;) {
        status = step(pair, &merge);
        *began |= status == STATUS_OK;
        is_last = status != STATUS_OK || merge.done;
        uint64_t used_bytes = is_last ? left_bytes : min_u64(left_bytes, STEP_BYTES);
        left_bytes -= used_bytes;
        if (promises)
            store_use_room(store, used_bytes, is_last);
    }
    return status;
}

/* `hex_bytes` is the length of the keys of the sources before this one, or 0. */
static enum status check_source(struct pair pair, uint32_t *hex_bytes)
{
    struct merge merge;
    uint64_t table_bytes;
    uint32_t own_bytes = pair.from->hex_bytes;
    if (entry_check_sound(pair.from) != STATUS_OK)
        return STATUS_LOST;
    if (own_bytes != 0 && *hex_bytes != 0 && own_bytes != *hex_bytes)
        return fail_with(STATUS_INVALID,
                         "the key lengths differ: %" PRIu32 " and %" PRIu32 " hex digits",
                         2 * *hex_bytes, 2 * own_bytes);
    *hex_bytes = own_bytes ? own_bytes : *hex_bytes;
    return begin(pair, &merge, &table_bytes);
}

static enum status merge_entries(struct access *access, struct entry *into,
                                 const struct bytes *names, struct entry **sources,
                                 size_t n_sources)
{
    uint32_t hex_bytes = 0;
    enum status status = entry_check_sound(into);
    if (status == STATUS_OK)
        status = edit_allowed(into);
    for (size_t i = 0; status == STATUS_OK && i < n_sources; i++)
        if ((status = check_source((struct pair){access, into, sources[i]}, &hex_bytes)) !=
            STATUS_OK)
            status_describe("cannot merge %s: %s", text_quote(names[i]).text, status_message());
    for (size_t i = 0; status == STATUS_OK && i < n_sources; i++) {
        bool began = false;
        status = merge_pair((struct pair){access, into, sources[i]}, &began);
        if (status != STATUS_OK && (i > 0 || began))
            status_describe("merged %zu of %zu sources%s: %s", i, n_sources,
                            began ? " and part of the next" : "", status_message());
    }
    return status;
}

static enum status merge_by_name(struct access *access, struct bytes name,
                                 const struct bytes *names, struct entry **sources,
                                 size_t n_sources, double *error_rate)
{
    struct entry *into = engine_find(access, name);
    enum status status = into ? STATUS_OK : fail_no_such_filter(name);
    size_t n_found = 0;
    for (; status == STATUS_OK && n_found < n_sources; n_found++)
        if (!(sources[n_found] = engine_find(access, names[n_found])))
            status = fail_no_such_filter(names[n_found]);
    if (status == STATUS_OK)
        status = merge_entries(access, into, names, sources, n_sources);
    if (status == STATUS_OK) {
        struct entry_info info;
        entry_info(access, into, &info, NULL);
        *error_rate = info.stats.estimated_error_rate;
    }
    while (n_found > 0)
        entry_release(sources[--n_found]);
    entry_release(into);
    return status;
}

enum status engine_merge(struct access *access, struct bytes name, const struct bytes *sources,
                         size_t n_sources, double *error_rate)
{
    struct entry **entries = calloc(n_sources + 1, sizeof *entries);
    if (!entries)
        return fail_no_memory();
    enum status status;
    do
        status = merge_by_name(access, name, sources, entries, n_sources, error_rate);
    while (status == STATUS_BUSY);
    free(entries);
    return status;
}
