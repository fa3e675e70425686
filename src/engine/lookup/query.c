/* query.c: a blocking lookup borrows a batcher, and waits until it is drained. */
#include "engine/lookup/query.h"

#include <sched.h>

#include "engine/lookup/batcher.h"
#include "engine/parts.h"
#include "filter/keys/records.h"

#define PART query

struct batcher *query_take_batcher(struct engine *engine)
{
    struct idle_place *places = *ENGINE_PART(engine);
    struct batcher *batcher = NULL;
    for (unsigned i = 0, core = (unsigned)sched_getcpu(); !batcher && i < MAX_IDLE_BATCHERS; i++) {
        struct batcher *_Atomic *place = &places[(core + i) % MAX_IDLE_BATCHERS].batcher;
        batcher = *place ? atomic_exchange(place, NULL) : NULL;
    }
    return batcher;
}

void query_keep_batcher(struct engine *engine, struct batcher *batcher)
{
    struct idle_place *places = *ENGINE_PART(engine);
    for (unsigned i = 0, core = (unsigned)sched_getcpu(); batcher && i < MAX_IDLE_BATCHERS; i++)
        batcher = atomic_exchange(&places[(core + i) % MAX_IDLE_BATCHERS].batcher, batcher);
    batcher_free(batcher);
}

struct result {
    enum lookup_output output;
    struct groups groups;
    void *data;
    uint32_t *record_offsets; /* of `groups`, which grow as the records are cut; NULL for keys */
    bool lost;
};

static void deliver(struct ticket ticket, struct answers answers)
{
    struct result *result = ticket.owner;
    result->lost |= !answers.bitmap;
    if (!result->lost)
        answers_store(answers, ticket.first_key, result->output, result->groups, result->data);
}

/* Cuts straight into the slabs, so the card works meanwhile, and a record may have any size. */
static void add_records(struct batcher *batcher, const struct lookup *lookup,
                        const struct keys *records, struct result *result)
{
    struct record_cut cut;
    bool is_unfinished = false;
    size_t n_keys = result->record_offsets[0] = 0;
    for (size_t record = 0; record < records->n_keys;) {
        size_t room, n_cut = 0;
        uint64_t *words = batcher_room(batcher, lookup, &room);
        for (; n_cut < room && record < records->n_keys; record += !is_unfinished) {
            if (!is_unfinished)
                record_cut_start(&cut, lookup->format, keys_item(records, record));
            n_cut += record_cut_next(&cut, words + n_cut, room - n_cut);
            is_unfinished = n_cut == room;
            result->groups.n_groups = record + 1;
            result->record_offsets[record + 1] = (uint32_t)(n_keys + n_cut);
        }
        batcher_commit(batcher, lookup, (struct ticket){result, .first_key = n_keys}, n_cut);
        n_keys += n_cut;
    }
}

static void gather_bases(struct batcher *batcher, const struct lookup *lookup,
                         const struct bytes *records, struct ticket ticket)
{
    struct bytes rest = {0};
    for (size_t n_bases; ticket.first_key < lookup->n_keys; ticket.first_key += n_bases) {
        char *room = batcher_room(batcher, lookup, &n_bases);
        n_bases = min_u64(n_bases, lookup->n_keys - ticket.first_key);
        for (size_t at = 0, n; at < n_bases; at += n) {
            while (rest.size == 0)
                rest = *records++;
            n = min_u64(rest.size, n_bases - at);
            memcpy(room + at, rest.data, n);
            rest = (struct bytes){rest.data + n, rest.size - n};
        }
        batcher_commit(batcher, lookup, ticket, n_bases);
    }
}

static void add_bases(struct batcher *batcher, struct lookup lookup, const struct keys *records,
                      struct result *result)
{
    uint32_t *offsets = result->record_offsets;
    offsets[0] = 0;
    for (size_t i = 0; i < records->n_keys; i++)
        offsets[i + 1] = offsets[i] + (uint32_t)keys_item(records, i).size;
    result->groups.n_groups = records->n_keys;
    struct base_feed feed = {.records = result->groups};
    lookup.feed = &feed;
    struct ticket ticket = {.owner = result};
    if (records->form == KEYS_TEXT) {
        gather_bases(batcher, &lookup, records->items, ticket);
    } else if (lookup.n_keys > 0) {
        const char *first = keys_item(records, groups_find(feed.records, 0)).data;
        batcher_add(batcher, &lookup, &(struct keys){KEYS_WIDTH, lookup.n_keys, .data = first},
                    ticket);
    }
}

static enum status look_up(struct access *access, struct entry *entry, const struct keys *keys,
                           struct result result)
{
    struct lookup lookup;
    enum status status = engine_check_tables(access->engine);
    if (status == STATUS_OK)
        status =
            (result.record_offsets ? lookup_prepare_records : lookup_prepare)(entry, keys, &lookup);
    if (status != STATUS_OK)
        return status;
    lookup.waiter = access;
    if (result.record_offsets)
        result.output = lookup.output;

    struct batcher *batcher = query_take_batcher(access->engine);
    if (!batcher)
        status = batcher_new(access->engine, ENGINE_AUTO,
                             (struct batcher_hooks){.deliver = deliver}, &batcher);
    if (status != STATUS_OK)
        return status;
    if (lookup.input == JOB_BASES)
        add_bases(batcher, lookup, keys, &result);
    else if (result.record_offsets)
        add_records(batcher, &lookup, keys, &result);
    else
        batcher_add(batcher, &lookup, keys, (struct ticket){.owner = &result});
    batcher_drain(batcher);
    query_keep_batcher(access->engine, batcher);
    return result.lost ? fail_with(STATUS_GPU, BATCHER_TABLE_LOST) : STATUS_OK;
}

enum status engine_query(struct access *access, struct entry *entry, const struct keys *keys,
                         uint8_t *present)
{
    if (keys->n_keys > 0)
        present[(keys->n_keys - 1) / 8] = 0; /* the spare bits */
    return look_up(access, entry, keys, (struct result){LOOKUP_BITS, .data = present});
}

enum status engine_query_groups(struct access *access, struct entry *entry, const struct keys *keys,
                                struct groups groups, void *hits)
{
    memset(hits, 0, groups.n_groups * sizeof(uint32_t));
    return look_up(access, entry, keys, (struct result){LOOKUP_GROUP_HITS, groups, .data = hits});
}

enum status engine_query_records(struct access *access, struct entry *entry,
                                 const struct keys *records, struct budget *budget, void *counts)
{
    struct buffer offsets = {.budget = budget};
    if (!buffer_extend(&offsets, (records->n_keys + 1) * sizeof(uint32_t)))
        return STATUS_NO_MEMORY;
    memset(counts, 0, records->n_keys * GROUP_PAIR_BYTES);
    struct result result = {
        .groups.offsets = offsets.data, .data = counts, .record_offsets = (void *)offsets.data};
    enum status status = look_up(access, entry, records, result);
    if (status == STATUS_OK && entry_key_format(entry).type != KEY_KMERS)
        groups_pair_hits((struct groups){records->n_keys, offsets.data}, counts, counts);
    buffer_free(&offsets);
    return status;
}
