/* query.c: a blocking lookup borrows a batcher, and waits until it is drained. */
#include "engine/lookup/query.h"

#include <sched.h>

#include "engine/lookup/batcher.h"
#include "engine/parts.h"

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
    bool lost;
};

static void deliver(struct ticket ticket, struct answers answers)
{
    struct result *result = ticket.owner;
    result->lost |= !answers.bitmap;
    if (!result->lost)
        answers_store(answers, ticket.first_key, result->output, result->groups, result->data);
}

static enum status look_up(struct access *access, struct entry *entry, const struct keys *keys,
                           struct result result)
{
    struct lookup lookup;
    enum status status = engine_check_tables(access->engine);
    if (status == STATUS_OK)
        status = lookup_prepare(entry, keys, &lookup);
    if (status != STATUS_OK)
        return status;
    lookup.waiter = access;
    lookup.output = result.output;

    struct batcher *batcher = query_take_batcher(access->engine);
    if (!batcher)
        status = batcher_new(access->engine, ENGINE_AUTO,
                             (struct batcher_hooks){.deliver = deliver}, &batcher);
    if (status != STATUS_OK)
        return status;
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
