/* answers.c: a right answer to a packed lookup costs one memcmp of a bit a key. */
#include "bench/answers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "client/client.h"

#define fail_wrong(...) fail_with(STATUS_DAMAGED, "wrong answer: " __VA_ARGS__)

static enum status check_lookup(const struct workload *workload, struct request_batch *batch,
                                const uint8_t *bitmap)
{
    size_t size = bitmap_bytes(batch->keys.n_keys);
    if (memcmp(bitmap, batch->expected, size) == 0)
        return STATUS_OK;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t given = 0, expected = load_u64(batch->expected + at);
        if (size - at >= sizeof given)
            given = load_u64(bitmap + at);
        else
            memcpy(&given, bitmap + at, size - at);
        if (expected & ~given)
            return fail_wrong("a key that is present was reported absent");
        if (given != expected && workload->checking == CHECK_EXACT)
            return fail_wrong("a key that the CPU finds absent was reported present");
        _Atomic uint64_t *extra = &batch->extra[at / sizeof given];
        if (given & ~expected & ~atomic_load_explicit(extra, memory_order_relaxed))
            *extra |= given & ~expected;
    }
    return STATUS_OK;
}

static void note_answered(struct request_batch *batch)
{
    if (!atomic_load_explicit(&batch->was_answered, memory_order_relaxed))
        batch->was_answered = true;
}

enum status answers_check_bitmap(struct workload *workload, struct request_batch *batch,
                                 const uint8_t *bitmap)
{
    if (!cell_writes(&workload->cell)) {
        note_answered(batch);
        return check_lookup(workload, batch, bitmap);
    }
    size_t n_clear = batch->keys.n_keys - bitmap_count(bitmap, 0, batch->keys.n_keys);
    if (workload->cell.op == OP_DELETE)
        return n_clear == 0 ? STATUS_OK : fail_wrong("a delete did not find a member");
    workload->n_added += batch->keys.n_keys;
    workload->n_not_new += n_clear;
    return STATUS_OK;
}

static bool is_string(const struct filterd_reply *reply, size_t size)
{
    return reply->type == FILTERD_REPLY_STRING && reply->size == size;
}

/* Counts the hits among keys that are new, unless the group is a copy of a popular one. */
static enum status check_verdict(struct workload *workload, uint64_t first_index, bool was_added,
                                 uint32_t n_hits, uint64_t *n_new_keys, uint64_t *n_new_hits)
{
    size_t n_keys = keys_a_group(workload->cell.shape);
    if (was_added != ((double)n_hits / (double)n_keys <= MAX_SEEN_SHARE))
        return fail_wrong("a group with %" PRIu32 " hits was %s", n_hits,
                          was_added ? "added" : "refused");
    size_t popular = workload_popular_group(workload, first_index);
    if (popular == N_POPULAR_GROUPS) {
        *n_new_keys += n_keys;
        *n_new_hits += n_hits;
        return was_added ? STATUS_OK : fail_wrong("a new group was refused");
    }
    workload->was_popular_sent[popular] = true;
    if (was_added ? ++workload->n_popular_adds[popular] > workload->target->n_ports
                  : n_hits < n_keys)
        return fail_wrong("a copy of a group has only %" PRIu32 " hits", n_hits);
    return STATUS_OK;
}

static enum status check_groups(struct workload *workload, struct request_batch *batch,
                                const struct filterd_reply *reply)
{
    size_t n_groups = request_batch_n_groups(&workload->cell, batch);
    size_t stride = cell_bytes_a_group(&workload->cell);
    bool adds = cell_adds(&workload->cell);
    if (adds && (reply->type != FILTERD_REPLY_ARRAY || reply->size != 2 ||
                 !is_string(&reply->items[0], bitmap_bytes(n_groups))))
        return fail_wrong("the reply does not say which groups were added");
    const struct filterd_reply *counts = adds ? &reply->items[1] : reply;
    if (!is_string(counts, n_groups * stride))
        return fail_wrong("the reply is not the hits of %zu groups", n_groups);

    uint64_t n_new_keys = 0, n_new_hits = 0;
    enum status status = STATUS_OK;
    bool is_expected = !adds && memcmp(counts->text, batch->expected_counts, counts->size) == 0;
    for (size_t i = 0; !is_expected && i < n_groups && status == STATUS_OK; i++) {
        uint32_t n_hits = load_u32(counts->text + i * stride);
        size_t first = batch->group_offsets[i], n_keys = batch->group_offsets[i + 1] - first;
        size_t n_expected = adds ? 0 : bitmap_count(batch->expected, first, n_keys);
        bool is_exact = !adds && workload->checking == CHECK_EXACT;
        if (n_hits < n_expected || n_hits > (is_exact ? n_expected : n_keys))
            return fail_wrong("a group has %" PRIu32 " hits, not %zu", n_hits, n_expected);
        if (stride > sizeof n_hits && load_u32(counts->text + i * stride + sizeof n_hits) != n_keys)
            return fail_wrong("a record was not cut into %zu keys", n_keys);
        if (adds)
            status = check_verdict(workload, batch->first_index + first,
                                   bitmap_get((const uint8_t *)reply->items[0].text, i), n_hits,
                                   &n_new_keys, &n_new_hits);
    }
    if (adds) {
        workload->n_added += n_new_keys;
        workload->n_not_new += n_new_hits;
    } else if (workload->checking == CHECK_EXACT) {
        note_answered(batch);
    }
    return status;
}

static enum status append_booleans(const struct filterd_reply *items, size_t n_items,
                                   struct partial_answer *partial)
{
    size_t at = partial->n_keys;
    unsigned byte = at % 8 ? partial->bitmap[at / 8] : 0;
    uint8_t *bitmap = partial->bitmap;
    for (const struct filterd_reply *item = items; item < items + n_items; item++) {
        if (item->type != FILTERD_REPLY_INTEGER || (uint64_t)item->integer > 1)
            return item->type == FILTERD_REPLY_ERROR ? client_reply_status(item)
                                                     : fail_wrong("a reply is neither 0 nor 1");
        byte |= (unsigned)item->integer << at % 8;
        bitmap[at / 8] = (uint8_t)byte;
        byte = ++at % 8 ? byte : 0;
    }
    partial->n_keys = at;
    return STATUS_OK;
}

enum status answers_take_reply(struct workload *workload, struct request_batch *batch,
                               const struct filterd_reply *reply, struct partial_answer *partial)
{
    const struct cell *cell = &workload->cell;
    size_t n_keys = batch->keys.n_keys;
    if (reply->type == FILTERD_REPLY_ERROR || workload->checking == CHECK_NOTHING)
        return client_reply_status(reply);
    if (cell_has_groups(cell))
        return check_groups(workload, batch, reply);
    if (cell_is_packed(cell))
        return is_string(reply, bitmap_bytes(n_keys))
                   ? answers_check_bitmap(workload, batch, (const uint8_t *)reply->text)
                   : fail_wrong("the reply is not a bitmap for %zu keys", n_keys);

    if (cell->form == FORM_MULTI && (reply->type != FILTERD_REPLY_ARRAY || reply->size != n_keys))
        return fail_wrong("the reply is not an array for %zu keys", n_keys);
    enum status status = cell->form == FORM_MULTI ? append_booleans(reply->items, n_keys, partial)
                                                  : append_booleans(reply, 1, partial);
    if (status != STATUS_OK || partial->n_keys < n_keys)
        return status;
    partial->n_keys = 0;
    return answers_check_bitmap(workload, batch, partial->bitmap);
}

/* Adds only set bits, so whatever was present during the run must be present now. */
static enum status confirm_extras(const struct workload *workload)
{
    size_t n_words = divide_up(workload->cell.batch_keys, 64);
    uint64_t *present = calloc(n_words, sizeof *present);
    if (!present)
        return fail_no_memory();
    uint64_t unexplained = 0;
    for (size_t i = 0; i < workload->n_batches; i++) {
        const struct request_batch *batch = &workload->batches[i];
        if (bitmap_count((const uint8_t *)batch->extra, 0, 64 * n_words) == 0)
            continue;
        workload_ask_cpu(workload, i, (uint8_t *)present);
        for (size_t word = 0; word < n_words; word++)
            unexplained |= batch->extra[word] & ~present[word];
    }
    free(present);
    return unexplained ? fail_wrong("a key that the CPU finds absent was reported present")
                       : STATUS_OK;
}

/* Loose, since another server may have a rate of its own: RedisBloom's cuckoo filter has 1.6%. */
static bool is_beyond_chance(const struct cell *cell, uint64_t n_present, uint64_t n_absent)
{
    return (double)n_present > (0.1 + 2 * cell->error_rate) * (double)n_absent + 20;
}

enum status answers_conclude(struct workload *workload)
{
    const struct cell *cell = &workload->cell;
    for (size_t i = 0; i < N_POPULAR_GROUPS; i++)
        if (workload->was_popular_sent[i] && workload->n_popular_adds[i] == 0)
            return fail_wrong("every copy of a group was refused");
    uint64_t n_absent = workload->n_added, n_passed = workload->n_not_new;
    for (size_t i = 0; i < workload->n_batches; i++) {
        const struct request_batch *batch = &workload->batches[i];
        if (!batch->was_answered)
            continue;
        n_absent += cell->batch_keys - batch->n_members;
        n_passed += bitmap_count(batch->expected, 0, cell->batch_keys) - batch->n_members +
                    bitmap_count((const uint8_t *)batch->extra, 0, cell->batch_keys);
    }
    workload->false_positive_rate =
        n_absent > 0 && !cell_writes(cell) ? (double)n_passed / (double)n_absent : NAN;
    if (is_beyond_chance(cell, n_passed, n_absent))
        return fail_wrong("%" PRIu64 " of %" PRIu64 " absent keys were reported present", n_passed,
                          n_absent);
    bool can_confirm = workload->target->entry && workload->checking == CHECK_AT_LEAST;
    return can_confirm && !cell_writes(cell) ? confirm_extras(workload) : STATUS_OK;
}
