/* history.c: stored filters depend on every bit of these hashes. */
#include "cli/dedup/history.h"

#include <xxhash.h>

#include "base/bitmap.h"
#include "base/mix.h"
#include "cli/dedup/shard.h"

enum {
    MARK_KEYS = 32, /* too many to be all present by chance */
    OPENING_TEXTS = 4,
};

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
    keys[0] = mark;
    for (size_t i = 1; i < MARK_KEYS; i++)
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

static enum status leave_mark(struct seen *seen, uint64_t mark)
{
    uint64_t keys[MARK_KEYS];
    uint8_t was_new[MARK_KEYS / 8];
    spread(mark, keys);
    return seen_add(seen, keys, MARK_KEYS, was_new);
}

/* ---- Copies under another name ---- */

static uint64_t admission(const struct shard *shard)
{
    return fold(shard->head, shard->identity);
}

/* It is read through only if it starts as a finished one did, and is new under this name. */
static enum status check_copy(struct seen *seen, const struct shard *shard)
{
    bool is_alike, is_admitted = false;
    enum status status = history_has(seen, shard->head, &is_alike);
    if (is_alike)
        status = history_has(seen, admission(shard), &is_admitted);
    if (status != STATUS_OK || !is_alike || is_admitted)
        return status;
    struct shard_reader reader = {0};
    struct buffer lines = {0};
    uint64_t content = 0;
    while (!reader.has_ended && (status = shard_read(&reader, shard, &lines)) == STATUS_OK)
        content = fold(content, XXH3_64bits(lines.data, lines.size));
    buffer_free(&lines);
    if (status != STATUS_OK)
        return fail_with(status, "%s: %s", shard->path, status_message());
    status = history_has(seen, content, &is_alike);
    return is_alike ? fail_with(STATUS_EXISTS,
                                "%s: %s has taken this file under another name, so it would be "
                                "emptied: use that name, or leave it out, or give --allow-copies",
                                shard->path, seen->name)
                    : status;
}

enum status history_admit(struct seen *seen, const struct shard *shards, size_t n_shards)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && !seen->settings->allows_copies && i < n_shards; i++)
        status = check_copy(seen, &shards[i]);
    for (size_t i = 0; status == STATUS_OK && i < n_shards; i++)
        status = leave_mark(seen, admission(&shards[i]));
    return status;
}

enum status history_finish(struct seen *seen, const struct shard *shard)
{
    if (shard->n_texts == 0)
        return STATUS_OK;
    enum status status = leave_mark(seen, shard->content);
    return status == STATUS_OK ? leave_mark(seen, shard->head) : status;
}

/* ---- Other versions under the same name ---- */

/* Of a batch, with one of each for every text. */
struct traces {
    size_t n_texts;
    uint64_t *keys;     /* a shard of this name had the text somewhere */
    uint64_t *openings; /* the mark of a shard of this name that opens with the texts up to here */
    uint8_t *bits;
};

/* Moves the shard's hashes on. */
static void follow(struct shard *shard, struct batch *batch, struct traces *traces)
{
    const struct document *documents = (const struct document *)batch->documents.data;
    uint64_t *receipts = (uint64_t *)batch->receipts.data;
    shard->content = fold(shard->content, batch->hash);
    for (size_t i = 0; i < batch->tally.n_documents; i++) {
        size_t first = documents[i].first_record, end = documents[i].end_record;
        shard->chain = fold(shard->chain, documents[i].hash);
        for (size_t record = first; record < end; record++)
            receipts[record] = shard->chain + (record - first); /* the filter mixes it */
        if (end == first)
            continue;
        shard->recent = (shard->recent << 64 / OPENING_TEXTS) + documents[i].hash;
        uint64_t opening = fold(shard->identity + 1, shard->recent);
        if (++shard->n_texts == OPENING_TEXTS)
            shard->opening = opening;
        traces->openings[traces->n_texts] = opening;
        traces->keys[traces->n_texts++] = fold(~shard->identity, documents[i].hash);
    }
}

/* Other text was at this place before. At the start, that may have been a stranger of this name. */
static enum status find_changes(struct seen *seen, const struct shard *shard, struct batch *batch,
                                const struct traces *traces, bool *is_version)
{
    double share = 0;
    enum status status = seen_query(seen, traces->keys, traces->n_texts, traces->bits);
    if (status == STATUS_OK)
        status = seen_share(seen, batch, &share);
    *is_version = shard->n_batches > 1 || share > STRANGER_MAX_SEEN ||
                  2 * bitmap_count(traces->bits, 0, traces->n_texts) > traces->n_texts;
    return status;
}

/* What looked like a stranger may have been put in front of an earlier version. */
static enum status find_opening(struct seen *seen, const struct shard *shard,
                                const struct traces *traces, bool *is_version)
{
    enum status status = seen_query(seen, traces->openings, traces->n_texts, traces->bits);
    for (size_t i = 0; status == STATUS_OK && !*is_version && i < traces->n_texts; i++)
        if (bitmap_get(traces->bits, i) && traces->openings[i] != shard->opening)
            status = history_has(seen, traces->openings[i], is_version);
    return status;
}

static enum status check_version(struct seen *seen, const struct shard *shard, struct batch *batch,
                                 const struct traces *traces, bool is_place_taken)
{
    bool is_version = false;
    enum status status =
        is_place_taken ? find_changes(seen, shard, batch, traces, &is_version) : STATUS_OK;
    if (status == STATUS_OK)
        status = find_opening(seen, shard, traces, &is_version);
    if (status != STATUS_OK || !is_version)
        return status;
    return fail_with(STATUS_EXISTS,
                     "%s has taken another version of this file, so what they share could be "
                     "removed: use that version or a new filter, or give --allow-copies",
                     seen->name);
}

enum status history_enter(struct seen *seen, struct shard *shard, struct batch *batch)
{
    size_t n_keys = batch->tally.n_documents + (size_t)N_MARKS * MARK_KEYS;
    uint64_t *keys = refill(&batch->marks, 2 * n_keys * sizeof *keys + bitmap_bytes(n_keys));
    if (!keys || !refill(&batch->receipts, batch->tally.n_records * sizeof(uint64_t)))
        return fail_no_memory();
    struct traces traces = {0, keys, keys + n_keys, (uint8_t *)(keys + 2 * n_keys)};
    uint64_t marks[N_MARKS] = {[MARK_PLACE] = fold(~shard->chain, shard->n_batches++)};
    bool had_opening = shard->opening != 0;
    follow(shard, batch, &traces);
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
    if (!seen->settings->allows_copies)
        status = check_version(seen, shard, batch, &traces, has[MARK_PLACE]);
    if (status == STATUS_OK && !had_opening && shard->opening != 0)
        status = leave_mark(seen, shard->opening);
    if (status != STATUS_OK)
        return status;
    shard->is_new = true;
    for (size_t i = 0; i < N_MARKS; i++)
        spread(marks[i], keys + traces.n_texts + i * MARK_KEYS);
    return seen_add(seen, keys, traces.n_texts + (size_t)N_MARKS * MARK_KEYS, traces.bits);
}
