/* history.c: stored filters depend on every bit of these hashes. */
#include "cli/dedup/history.h"

#include "base/bitmap.h"
#include "base/mix.h"

enum { MARK_KEYS = 32 }; /* too many to be all present by chance */

#define STRANGER_MAX_SEEN 0.9

/* A batch's marks, in the order of adding, so that an add that stops early misleads nobody. */
enum { MARK_RULE, MARK_TEXT, MARK_PLACE, N_MARKS };

static uint64_t fold(uint64_t hash, uint64_t more)
{
    return mix64(mix64(hash + MIX_GOLDEN) + more);
}

uint64_t history_rule(const struct dedup_settings *settings)
{
    return fold(settings->unit, load_u64(&settings->max_seen_share));
}

static void spread(uint64_t mark, uint64_t *keys)
{
    for (size_t i = 0; i < MARK_KEYS; i++)
        keys[i] = fold(mark, i);
}

enum status history_has(struct seen *seen, uint64_t mark, bool *has)
{
    uint64_t keys[MARK_KEYS];
    uint8_t present[MARK_KEYS / 8];
    spread(mark, keys);
    enum status status = seen_query(seen, keys, MARK_KEYS, present);
    *has = status == STATUS_OK && bitmap_count(present, 0, MARK_KEYS) == MARK_KEYS;
    return status;
}

/* Moves the chain on. Each document also gets one key, which says that a shard of this name had it
 * somewhere. Returns how many such there are. */
static size_t follow(struct shard *shard, struct batch *batch, uint64_t *keys)
{
    const struct document *documents = (const struct document *)batch->documents.data;
    uint64_t *receipts = (uint64_t *)batch->receipts.data;
    size_t n_keys = 0;
    for (size_t i = 0; i < batch->tally.n_documents; i++) {
        size_t first = documents[i].first_record, end = documents[i].end_record;
        shard->chain = fold(shard->chain, documents[i].hash);
        for (size_t record = first; record < end; record++)
            receipts[record] = shard->chain + (record - first); /* the filter mixes it */
        if (end > first)
            keys[n_keys++] = fold(~shard->identity, documents[i].hash);
    }
    return n_keys;
}

/* Other text was at this place before. At the start, that may have been a stranger of this name. */
static enum status check_stranger(struct seen *seen, const struct shard *shard, struct batch *batch,
                                  const uint64_t *keys, size_t n_keys, uint8_t *bits)
{
    double share = 0;
    enum status status = seen_query(seen, keys, n_keys, bits);
    if (status == STATUS_OK)
        status = seen_share(seen, batch, &share);
    bool is_alike = 2 * bitmap_count(bits, 0, n_keys) > n_keys || share > STRANGER_MAX_SEEN;
    if (status != STATUS_OK || (shard->n_batches == 1 && !is_alike))
        return status;
    return fail_with(STATUS_EXISTS,
                     "%s has taken another version of this file, so all that they share would be "
                     "removed: use that version or a new filter, or copy this one to another name "
                     "if that is what you want",
                     seen->name);
}

enum status history_enter(struct seen *seen, struct shard *shard, struct batch *batch)
{
    size_t most_keys = batch->tally.n_documents + (size_t)N_MARKS * MARK_KEYS;
    uint64_t *keys = refill(&batch->marks, most_keys * sizeof *keys + bitmap_bytes(most_keys));
    if (!keys || !refill(&batch->receipts, batch->tally.n_records * sizeof(uint64_t)))
        return fail_no_memory();
    uint8_t *bits = (uint8_t *)(keys + most_keys);
    uint64_t marks[N_MARKS] = {[MARK_PLACE] = fold(~shard->chain, shard->n_batches++)};
    size_t n_keys = follow(shard, batch, keys);
    marks[MARK_TEXT] = fold(~marks[MARK_PLACE], shard->chain);
    marks[MARK_RULE] = shard->mark = fold(~marks[MARK_TEXT], history_rule(seen->settings));

    bool has[N_MARKS] = {0};
    enum status status = STATUS_OK;
    for (size_t i = N_MARKS; status == STATUS_OK && !shard->is_new && i-- > 0;)
        status = history_has(seen, marks[i], &has[i]);
    if (status != STATUS_OK || (has[MARK_RULE] && has[MARK_PLACE]))
        return status;
    if (has[MARK_TEXT] && !has[MARK_RULE])
        return fail_with(STATUS_EXISTS,
                         "%s has taken this file with another --unit or --max-seen, so it would "
                         "be emptied: give those again, or use a new filter",
                         seen->name);
    if (has[MARK_PLACE])
        status = check_stranger(seen, shard, batch, keys, n_keys, bits);
    if (status != STATUS_OK)
        return status;
    shard->is_new = true;
    for (size_t i = 0; i < N_MARKS; i++, n_keys += MARK_KEYS)
        spread(marks[i], keys + n_keys);
    return seen_add(seen, keys, n_keys, bits);
}
