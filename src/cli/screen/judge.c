/* judge.c: the filter counts hits with their repeats, and that settles most reads: they have too
 * few. Nearly all others show, within their first windows, that repeats cannot explain the count.
 * The rest are looked up again, key by key. */
#include "cli/screen/judge.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "base/mix.h"
#include "cli/digest_set.h"
#include "cli/screen/chance.h"
#include "filter/keys/records.h"

enum { ROOM_KEYS = 32768, PLACES_PER_WINDOW = 32, AHEAD_READS = 16 };

/* One thread's, for one batch. */
struct desk {
    struct desk *next;
    struct filterd_client *client;
    uint8_t stamps[ROOM_KEYS * PLACES_PER_WINDOW], last_stamp;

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

/* A hash of a window's two ends, far cheaper than its digest. It is the same on both
 * strands, and in any spelling, since it takes only the bits that kmer_codes() does. */
static inline uint64_t fingerprint(const char *window, size_t span)
{
    const uint64_t codes = UINT64_C(0x0606060606060606), complement = UINT64_C(0x0404040404040404);
    uint64_t other = __builtin_bswap64(load_u64(window + span - sizeof other)) ^ complement;
    return ((load_u64(window) & codes) + (other & codes)) * MIX_GOLDEN;
}

/* Windows that stamp different places are different, and all but so many of a read's windows are
 * hits. False proves nothing. */
static bool shows_distinct_hits(struct desk *desk, struct bytes bases, size_t span, size_t n_hits,
                                size_t min_hits)
{
    size_t n_windows = bases.size - span + 1, n_wanted = n_windows - n_hits + min_hits;
    size_t n_places = n_wanted * PLACES_PER_WINDOW;
    if (span < sizeof(uint64_t) || n_places > sizeof desk->stamps)
        return false;
    /* Nothing is wiped: an old stamp can only make a new window look seen. 0 marks fresh places. */
    uint8_t stamp = desk->last_stamp = desk->last_stamp % UINT8_MAX + 1;
    for (size_t i = 0; i < n_windows && n_wanted > 0; i++) {
        uint8_t *place = &desk->stamps[multiply_high(fingerprint(bases.data + i, span), n_places)];
        n_wanted -= *place != stamp;
        *place = stamp;
    }
    return n_wanted == 0;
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
                desk->digests[n_hits++] = desk->digests[key];
        if (run.is_first)
            digest_set_free(&desk->hits);
        if (n_hits > 0)
            status = digest_set_keep_new(&desk->hits, desk->digests, &n_hits);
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
    const uint32_t *offsets = (const void *)batch->keys.offsets;
    memset(batch->record_answers, 0, bitmap_bytes(batch->n_records));
    for (size_t i = 0; status == STATUS_OK && i < batch->n_records; i++) {
        if (i + AHEAD_READS < batch->n_records) {
            __builtin_prefetch(batch->keys.data + offsets[i + AHEAD_READS]);
            __builtin_prefetch(batch->keys.data + offsets[i + AHEAD_READS] + LINE_BYTES);
        }
        size_t n_hits = batch->counts[2 * i], n_keys = batch->counts[2 * i + 1];
        size_t n_wanted = n_hits > 0 ? min_hits_for(judge, n_keys) : 1;
        if (n_hits < n_wanted)
            continue;
        if (n_wanted == 1 ||
            shows_distinct_hits(desk, keys_item(&batch->keys, i),
                                judge->reference->facts.format.span, n_hits, n_wanted))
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
