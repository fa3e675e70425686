/* judge.c: the filter counts hits with their repeats, and that settles most reads: they have too
 * few. Nearly all others show, within their first keys, that repeats cannot explain the count. The
 * rest are looked up again, key by key. */
#include "cli/screen/judge.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "cli/digest_set.h"
#include "cli/screen/chance.h"
#include "filter/keys/records.h"

enum { ROOM_KEYS = 32768, SEEN_BITS_PER_KEY = 32, SPARE_KEYS = 2 };

/* One thread's, for one batch. */
struct desk {
    struct desk *next;
    struct filterd_client *client;
    uint64_t fresh[ROOM_KEYS];
    uint8_t seen[ROOM_KEYS * SEEN_BITS_PER_KEY / 8];

    /* Keys that wait to be looked up again, in runs of one read's. */
    uint64_t digests[ROOM_KEYS];
    uint8_t present[ROOM_KEYS / 8];
    struct run {
        uint32_t record, end;
        bool is_first;
    } runs[ROOM_KEYS];
    size_t n_runs, n_digests;
    struct digest_set hits; /* of the last run's read */
};

void judge_init(struct judge *judge, const struct reference *reference, double chance)
{
    *judge = (struct judge){reference, chance, .mutex = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; chance > 0 && i < JUDGE_TABLED_KEYS; i++)
        judge->min_hits[i] = (uint32_t)chance_min_hits(i, reference->facts.error_rate, chance);
}

void judge_free(struct judge *judge)
{
    for (struct desk *desk; (desk = judge->idle_desks); free(desk)) {
        judge->idle_desks = desk->next;
        filterd_client_close(desk->client);
        digest_set_free(&desk->hits);
    }
}

static size_t min_hits_for(const struct judge *judge, size_t n_keys)
{
    return n_keys < JUDGE_TABLED_KEYS
               ? judge->min_hits[n_keys]
               : chance_min_hits(n_keys, judge->reference->facts.error_rate, judge->chance);
}

/* Keys that set different bits are distinct. False proves nothing. */
static bool has_distinct_keys(struct desk *desk, struct record_cut *cut, size_t n_wanted)
{
    if (n_wanted > ROOM_KEYS - SPARE_KEYS)
        return false;
    size_t n_bits = n_wanted * SEEN_BITS_PER_KEY, n_found = 0, n_cut = 1;
    memset(desk->seen, 0, n_bits / 8);
    while (n_found < n_wanted && n_cut > 0) {
        n_cut = record_cut_next(cut, desk->fresh, n_wanted - n_found + SPARE_KEYS);
        for (size_t i = 0; i < n_cut; i++) {
            size_t bit = (desk->fresh[i] >> 32) * n_bits >> 32;
            n_found += !bitmap_get(desk->seen, bit);
            desk->seen[bit / 8] |= 1 << bit % 8;
        }
    }
    return n_found >= n_wanted;
}

static enum status settle_runs(const struct judge *judge, struct desk *desk,
                               struct key_batch *batch)
{
    enum status status = desk->n_digests > 0
                             ? reference_query(judge->reference, &desk->client, desk->digests,
                                               desk->n_digests, desk->present)
                             : STATUS_OK;
    for (size_t i = 0, key = 0; status == STATUS_OK && i < desk->n_runs; i++) {
        struct run run = desk->runs[i];
        size_t n_hits = 0, n_wanted = min_hits_for(judge, batch->counts[2 * run.record + 1]);
        for (; key < run.end; key++)
            if (bitmap_get(desk->present, key))
                desk->fresh[n_hits++] = desk->digests[key];
        if (run.is_first)
            digest_set_free(&desk->hits);
        if (n_hits > 0)
            status = digest_set_keep_new(&desk->hits, desk->fresh, &n_hits);
        bitmap_put(batch->record_answers, run.record, desk->hits.n_digests >= n_wanted);
    }
    desk->n_runs = desk->n_digests = 0;
    return status;
}

static enum status look_again(const struct judge *judge, struct desk *desk, struct key_batch *batch,
                              size_t record)
{
    struct record_cut cut;
    record_cut_start(&cut, judge->reference->facts.format, keys_item(&batch->keys, record));
    enum status status = STATUS_OK;
    for (bool is_first = true; status == STATUS_OK && !bitmap_get(batch->record_answers, record);
         is_first = false) {
        desk->n_digests +=
            record_cut_next(&cut, desk->digests + desk->n_digests, ROOM_KEYS - desk->n_digests);
        desk->runs[desk->n_runs++] =
            (struct run){(uint32_t)record, (uint32_t)desk->n_digests, is_first};
        if (desk->n_digests < ROOM_KEYS && desk->n_runs < ROOM_KEYS)
            break;
        status = settle_runs(judge, desk, batch);
    }
    return status;
}

static enum status rule_out_chance(const struct judge *judge, struct desk *desk,
                                   struct key_batch *batch)
{
    enum status status = STATUS_OK;
    memset(batch->record_answers, 0, bitmap_bytes(batch->n_records));
    for (size_t i = 0; status == STATUS_OK && i < batch->n_records; i++) {
        size_t n_hits = batch->counts[2 * i], n_keys = batch->counts[2 * i + 1];
        size_t n_wanted = n_hits > 0 ? min_hits_for(judge, n_keys) : 1;
        if (n_hits < n_wanted)
            continue;
        struct record_cut cut;
        record_cut_start(&cut, judge->reference->facts.format, keys_item(&batch->keys, i));
        /* Of that many distinct keys, all but the misses are hits. */
        if (n_wanted == 1 || has_distinct_keys(desk, &cut, n_keys - n_hits + n_wanted))
            bitmap_put(batch->record_answers, i, true);
        else
            status = look_again(judge, desk, batch, i);
    }
    return status == STATUS_OK ? settle_runs(judge, desk, batch) : status;
}

void judge_batch(void *context, struct key_batch *batch)
{
    struct judge *judge = context;
    pthread_mutex_lock(&judge->mutex);
    struct desk *desk = judge->idle_desks;
    judge->idle_desks = desk ? desk->next : NULL;
    pthread_mutex_unlock(&judge->mutex);
    if (!desk && !(desk = calloc(1, sizeof *desk))) {
        failure_note(&judge->failure, fail_no_memory());
        return;
    }
    if (judge->failure.status == STATUS_OK)
        failure_note(&judge->failure,
                     reference_count(judge->reference, &desk->client, &batch->keys, batch->counts));
    if (judge->failure.status == STATUS_OK && judge->chance > 0)
        failure_note(&judge->failure, rule_out_chance(judge, desk, batch));
    pthread_mutex_lock(&judge->mutex);
    desk->next = judge->idle_desks;
    judge->idle_desks = desk;
    pthread_mutex_unlock(&judge->mutex);
}
