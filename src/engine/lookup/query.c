/* query.c: a lookup that blocks its caller until every key is answered. */
#include "base/bitmap.h"
#include "base/clock.h"
#include "engine/lookup/batcher.h"
#include "engine/lookup/lookup_stats.h"

enum {
    SLICE_KEYS = 2048,
    BATCHER_MIN_KEYS = 8192, /* fewer do not repay the wait for a launch */
};

struct result {
    uint8_t *present;
    bool lost;
};

static void deliver(struct ticket ticket, struct answers answers)
{
    struct result *result = ticket.owner;
    if (answers.bitmap)
        bitmap_copy(result->present, ticket.first_key, answers.bitmap, answers.first_bit,
                    answers.n_keys);
    else
        result->lost = true;
}

static enum status query_by_batcher(struct engine *engine, const struct lookup *lookup,
                                    const struct keys *keys, uint8_t *present)
{
    struct batcher *batcher;
    enum status status =
        batcher_new(engine, ENGINE_AUTO, (struct batcher_hooks){.deliver = deliver}, &batcher);
    if (status != STATUS_OK)
        return status;
    struct result result = {.present = present};
    present[(keys->n_keys - 1) / 8] = 0; /* the spare bits */
    batcher_add(batcher, lookup, keys, (struct ticket){.owner = &result});
    batcher_free(batcher);
    return result.lost ? fail_with(STATUS_GPU, BATCHER_TABLE_LOST) : STATUS_OK;
}

static void query_on_cpu(struct access *access, const struct lookup *lookup,
                         const struct keys *keys, uint8_t *present)
{
    uint64_t started_ns = clock_monotonic_ns();
    uint64_t digests[SLICE_KEYS];
    for (size_t at = 0; at < keys->n_keys; at += SLICE_KEYS) {
        size_t n = min_u64(SLICE_KEYS, keys->n_keys - at);
        keys_digest(keys, lookup->format, at, n, digests);
        entry_query(access, lookup->entry, digests, n, present + at / 8);
    }
    batch_stats_add(&engine_lookup_stats(access->engine)->cpu, keys->n_keys,
                    clock_monotonic_ns() - started_ns);
}

enum status engine_query(struct access *access, struct entry *entry, const struct keys *keys,
                         uint8_t *present)
{
    struct lookup lookup;
    enum status status = lookup_prepare(entry, keys, &lookup);
    if (status != STATUS_OK || keys->n_keys == 0)
        return status;
    bool wants_gpu =
        keys->n_keys >= BATCHER_MIN_KEYS || engine_choice(access->engine) == ENGINE_GPU;
    if (wants_gpu && entry_gpu_filter(entry) && !access->transaction)
        return query_by_batcher(access->engine, &lookup, keys, present);
    query_on_cpu(access, &lookup, keys, present);
    return engine_check_tables(access->engine);
}
