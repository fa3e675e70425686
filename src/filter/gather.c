/* gather.c: two rounds of lots. The caller fills one while the crew works through the other. */
#include "filter/gather.h"

#include <stdlib.h>

#include "base/crew.h"
#include "base/thread.h"
#include "filter/bulk.h"
#include "filter/change.h"
#include "filter/parallel.h"
#include "filter/simd/simd.h"

enum { N_LOTS = 32, MAX_PARTS = 16, LIST_BYTES = 4 * MiB, MIN_SHARED_BYTES = 256 * KiB };

struct lot {
    const struct effect_row *row;
    struct layer_state *state;
    size_t size_bytes;
};

/* Digests go in lots, each of one layer and for one task. Other effects go in the list, which the
 * task of each part goes through in order. A layer with those has an empty lot, to say so. */
struct round {
    unsigned n_lots, n_parts;
    size_t digests_bytes, list_bytes;
    struct lot lots[N_LOTS];
    uint64_t digests[N_LOTS][BULK_BATCH_KEYS];
    char list[LIST_BYTES]; /* each effect is a lot and then its body */
};

struct gathered {
    struct stripe_lock locks[N_STRIPES]; /* all layers share them */
    bool has_crew;
    unsigned filling;
    struct round rounds[2];
};

static struct { /* for whoever has the crew */
    struct stripe_lock *locks;
    const struct round *round;
} shared;

static void replay_list(const struct round *round, unsigned part)
{
    struct lot lot;
    for (size_t at = 0; at < round->list_bytes; at += sizeof lot + lot.size_bytes) {
        memcpy(&lot, round->list + at, sizeof lot);
        struct bytes body = {round->list + at + sizeof lot, lot.size_bytes};
        lot.row->replay_part(&lot.state->layer, body, part, round->n_parts);
    }
}

static void run_task(unsigned task)
{
    const struct round *round = shared.round;
    const struct lot *lot = &round->lots[task % N_LOTS];
    if (task >= round->n_lots)
        replay_list(round, task - round->n_lots);
    else if (lot->size_bytes > 0)
        lot->row->replay_shared(shared.locks, &lot->state->layer, round->digests[task],
                                lot->size_bytes / sizeof(uint64_t));
}

static void await_crew(struct gathered *gathered)
{
    if (!gathered->has_crew)
        return;
    crew_finish();
    crew_dismiss();
    gathered->has_crew = false;
}

static void empty(struct round *round)
{
    round->digests_bytes = round->list_bytes = round->n_lots = 0;
    round->n_parts = 1;
}

static void end_round(struct gather *gather)
{
    struct gathered *gathered = gather->gathered;
    struct round *round = &gathered->rounds[gathered->filling];
    await_crew(gathered);
    gathered->has_crew = round->digests_bytes + round->list_bytes >= MIN_SHARED_BYTES &&
                         gather->n_threads > 1 &&
                         crew_hire((unsigned)min_u64(gather->n_threads, N_LOTS));
    if (gathered->has_crew) {
        /* A part takes all of a round's time, so the caller, who comes late, must not need one. */
        while (2 * round->n_parts < min_u64(gather->n_threads, MAX_PARTS + 1))
            round->n_parts *= 2;
        shared.locks = gathered->locks;
        shared.round = round;
        crew_start(round->n_lots + (round->list_bytes ? round->n_parts : 0), run_task);
        gathered->filling ^= 1;
    } else {
        replay_list(round, 0);
        for (struct lot *lot = round->lots; lot < round->lots + round->n_lots; lot++)
            if (lot->size_bytes > 0)
                lot->row->replay(lot->state,
                                 (struct bytes){(const char *)round->digests[lot - round->lots],
                                                lot->size_bytes});
    }
    empty(&gathered->rounds[gathered->filling]);
}

static void allocate(struct gather *gather)
{
    struct gathered *gathered = aligned_alloc(_Alignof(struct gathered), sizeof *gathered);
    if (!gathered)
        return;
    stripes_init(gathered->locks);
    gathered->has_crew = false;
    gathered->filling = 0;
    empty(&gathered->rounds[0]);
    *gather =
        (struct gather){gather->n_threads ? gather->n_threads : thread_usable_cores(), gathered};
}

static struct round *filling(const struct gather *gather)
{
    return &gather->gathered->rounds[gather->gathered->filling];
}

/* One with room. Parts take no stripe's lock, so a round has one row's effects for each layer. */
static struct lot *find_lot(struct gather *gather, const struct effect_row *row,
                            struct layer_state *state)
{
    struct round *round = filling(gather);
    struct lot *lot = NULL;
    for (unsigned i = round->n_lots; !lot && i-- > 0;)
        lot = round->lots[i].state == state ? &round->lots[i] : NULL;
    if (lot && lot->row == row && lot->size_bytes < sizeof round->digests[0])
        return lot;
    if (round->n_lots == N_LOTS || (lot && lot->row != row))
        end_round(gather);
    round = filling(gather);
    round->lots[round->n_lots] = (struct lot){row, state, 0};
    return &round->lots[round->n_lots++];
}

static void take_digests(struct gather *gather, const struct effect_row *row,
                         struct layer_state *state, struct bytes digests)
{
    while (digests.size > 0) {
        struct lot *lot = find_lot(gather, row, state);
        struct round *round = filling(gather);
        size_t size = min_u64(digests.size, sizeof round->digests[0] - lot->size_bytes);
        memcpy((char *)round->digests[lot - round->lots] + lot->size_bytes, digests.data, size);
        digests = (struct bytes){digests.data + size, digests.size - size};
        lot->size_bytes += size;
        round->digests_bytes += size;
    }
}

static void list_effect(struct gather *gather, struct lot lot, const char *body)
{
    if (filling(gather)->list_bytes + sizeof lot + lot.size_bytes > LIST_BYTES)
        end_round(gather);
    find_lot(gather, lot.row, lot.state);
    struct round *round = filling(gather);
    memcpy(round->list + round->list_bytes, &lot, sizeof lot);
    memcpy(round->list + round->list_bytes + sizeof lot, body, lot.size_bytes);
    round->list_bytes += sizeof lot + lot.size_bytes;
}

enum status gather_replay(struct gather *gather, const struct effect_row *row,
                          struct layer_state *state, struct bytes body)
{
    bool gathers = gather && state->layer.size_bytes > CACHED_TABLE_BYTES &&
                   (row->replay_shared || row->replay_part);
    if (gathers && !gather->gathered)
        allocate(gather);
    gathers = gathers && gather->gathered;
    if (gathers && row->replay_shared) {
        take_digests(gather, row, state, body);
        return STATUS_OK;
    }
    enum status status = row->replay(state, body);
    if (status != STATUS_OK || !row->replay_part)
        return status;
    if (gathers && body.size <= LIST_BYTES - sizeof(struct lot)) {
        list_effect(gather, (struct lot){row, state, body.size}, body.data);
    } else {
        gather_settle(gathers ? gather : NULL);
        row->replay_part(&state->layer, body, 0, 1);
    }
    return STATUS_OK;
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
