/* gather.c: two rounds of lots. The caller fills one while the crew works through the other. */
#include "filter/gather.h"

#include <stdlib.h>

#include "base/crew.h"
#include "base/thread.h"
#include "filter/bulk.h"
#include "filter/change.h"
#include "filter/parallel.h"
#include "filter/simd/simd.h"

enum { N_LOTS = 32, MIN_SHARED_KEYS = 2 * BULK_BATCH_KEYS };

struct round {
    unsigned n_lots;
    size_t n_keys;
    struct lot { /* keys of one layer, and one task */
        const struct effect_row *row;
        struct layer_state *state;
        size_t n_keys;
    } lots[N_LOTS];
    uint64_t digests[N_LOTS][BULK_BATCH_KEYS];
};

struct gathered {
    struct stripe_lock locks[BULK_STRIPES]; /* all layers share them */
    bool has_crew;
    unsigned filling;
    struct round rounds[2];
};

static struct { /* for whoever has the crew */
    struct stripe_lock *locks;
    const struct round *round;
} shared;

static void set_lot(unsigned index)
{
    const struct lot *lot = &shared.round->lots[index];
    lot->row->replay_shared(shared.locks, &lot->state->layer, shared.round->digests[index],
                            lot->n_keys);
}

static void await_crew(struct gathered *gathered)
{
    if (!gathered->has_crew)
        return;
    crew_finish();
    crew_dismiss();
    gathered->has_crew = false;
}

static void end_round(struct gather *gather)
{
    struct gathered *gathered = gather->gathered;
    const struct round *round = &gathered->rounds[gathered->filling];
    await_crew(gathered);
    gathered->has_crew = round->n_keys >= MIN_SHARED_KEYS && gather->n_threads > 1 &&
                         crew_hire((unsigned)min_u64(gather->n_threads, N_LOTS));
    if (gathered->has_crew) {
        shared.locks = gathered->locks;
        shared.round = round;
        crew_start(round->n_lots, set_lot);
        gathered->filling ^= 1;
    } else {
        for (unsigned i = 0; i < round->n_lots; i++) {
            const struct lot *lot = &round->lots[i];
            lot->row->replay(lot->state, (struct bytes){(const char *)round->digests[i],
                                                        lot->n_keys * sizeof(uint64_t)});
        }
    }
    gathered->rounds[gathered->filling].n_keys = gathered->rounds[gathered->filling].n_lots = 0;
}

static void allocate(struct gather *gather)
{
    struct gathered *gathered = aligned_alloc(_Alignof(struct gathered), sizeof *gathered);
    if (!gathered)
        return;
    stripe_locks_init(gathered->locks, BULK_STRIPES);
    gathered->has_crew = false;
    gathered->rounds[0].n_keys = gathered->rounds[0].n_lots = gathered->filling = 0;
    *gather =
        (struct gather){gather->n_threads ? gather->n_threads : thread_usable_cores(), gathered};
}

static struct lot *last_lot_of(struct round *round, const struct layer_state *state)
{
    for (unsigned i = round->n_lots; i-- > 0;)
        if (round->lots[i].state == state)
            return &round->lots[i];
    return NULL;
}

bool gather_take(struct gather *gather, const struct effect_row *row, struct layer_state *state,
                 struct bytes digests)
{
    if (!gather || state->layer.size_bytes <= CACHED_TABLE_BYTES)
        return false;
    if (!gather->gathered && row->replay_shared)
        allocate(gather);
    struct gathered *gathered = gather->gathered;
    if (!gathered)
        return false;
    if (!row->replay_shared) { /* the caller takes no stripe's lock */
        if (gathered->has_crew && last_lot_of(&gathered->rounds[!gathered->filling], state))
            await_crew(gathered);
        return false;
    }
    while (digests.size > 0) {
        struct round *round = &gathered->rounds[gathered->filling];
        struct lot *lot = last_lot_of(round, state);
        if (!lot || lot->n_keys == BULK_BATCH_KEYS) {
            if (round->n_lots == N_LOTS) {
                end_round(gather);
                continue;
            }
            lot = &round->lots[round->n_lots++];
            *lot = (struct lot){row, state, 0};
        }
        size_t n_keys = min_u64(digests.size / sizeof(uint64_t), BULK_BATCH_KEYS - lot->n_keys);
        size_t size = n_keys * sizeof(uint64_t);
        memcpy(round->digests[lot - round->lots] + lot->n_keys, digests.data, size);
        digests = (struct bytes){digests.data + size, digests.size - size};
        lot->n_keys += n_keys;
        round->n_keys += n_keys;
    }
    return true;
}

void gather_settle(struct gather *gather)
{
    if (!gather || !gather->gathered)
        return;
    end_round(gather);
    await_crew(gather->gathered);
}

void gather_free(struct gather *gather)
{
    gather_settle(gather);
    free(gather->gathered);
    gather->gathered = NULL;
}
