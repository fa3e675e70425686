/* batcher.c: the choice between CPU and GPU, and the batches that are out on the card. */
#include "engine/lookup/batcher.h"

#include <sched.h>
#include <stdlib.h>

#include "engine/info.h"
#include "engine/lookup/batch.h"
#include "engine/lookup/uncached.h"
#include "engine/state.h"

enum {
    /* Fewer keys cost more to parse than to probe, and should not queue behind bulk work. */
    GPU_MIN_REQUEST_KEYS = 128,
    /* The round trip to the card takes as long as a core needs for about this many keys. */
    GPU_MIN_BATCH_KEYS = 2560,
    GPU_MIN_PIPELINED_KEYS = 512,
    /* Bounds the wait in the card's queue, and the memory that passes through the CPU's cache. */
    MAX_BATCHES_IN_FLIGHT = 16,
    MAX_LENT_BATCHES = 64, /* one caller's pinned keys must keep every stream busy */
    /* How long after a launch its owner polls in place of sleeping: a few round trips. */
    POLL_NS = 200000,
    UNCACHED_MIN_BYTES = 4096, /* fewer do not repay the fence */
    PLAIN_BASES = SLAB_KEYS,   /* as much work for the CPU as a slab of words */
    MIN_ROOM_BYTES = 16384,
    /* Past this share of hits, the host confirms so much that a sieve saves nothing. */
    SIEVE_MAX_PRESENT_PERMILLE = 500,
};

struct batcher {
    struct engine *engine;
    struct gpu *gpu; /* NULL if the CPU answers everything */
    bool insists_on_gpu;
    struct batcher_hooks hooks;

    struct batch *pinned;  /* being filled for the card, or NULL */
    struct batch *filling; /* the one that gave the latest room */
    struct batch *spare;
    size_t n_in_flight;
    uint64_t submitted_ns; /* of the latest */

    pthread_mutex_t done_lock;
    pthread_cond_t done_signal;
    struct batch *_Atomic done;

    struct batch plain; /* for the CPU, in the memory below */
    struct gpu_slab plain_slab;
    _Alignas(ROW_BASES) uint64_t plain_words[SLAB_KEYS + SLAB_SLACK_BYTES / sizeof(uint64_t)];
    uint64_t plain_starts[PLAIN_BASES / ROW_BASES];
    struct row_bits plain_bits[PLAIN_BASES / ROW_BASES];
};

enum status batcher_new(struct engine *engine, enum engine_choice choice,
                        struct batcher_hooks hooks, struct batcher **out)
{
    struct batcher *batcher = aligned_alloc(_Alignof(struct batcher), sizeof *batcher);
    if (!batcher)
        return fail_no_memory();
    memset(batcher, 0, offsetof(struct batcher, plain_words));
    if (choice == ENGINE_AUTO)
        choice = engine->choice;
    batcher->engine = engine;
    batcher->gpu = choice == ENGINE_CPU ? NULL : engine->gpu;
    batcher->insists_on_gpu = choice == ENGINE_GPU;
    batcher->hooks = hooks;
    pthread_mutex_init(&batcher->done_lock, NULL);
    pthread_cond_init(&batcher->done_signal, NULL);
    batcher->plain.slab = &batcher->plain_slab;
    batcher->plain_slab.words = batcher->plain_words;
    batcher->plain_slab.starts = batcher->plain_starts;
    batcher->plain_slab.bits = (uint8_t *)batcher->plain_bits;
    batcher->plain.max_bases = PLAIN_BASES;
    *out = batcher;
    return STATUS_OK;
}

/* The lock is held to the end, since the owner may free the batcher as soon as it has the batch. */
static void on_slab_done(struct gpu_slab *slab)
{
    struct batch *batch = slab->owner;
    struct batcher *batcher = batch->batcher;
    pthread_mutex_lock(&batcher->done_lock);
    batch->next = batcher->done;
    batcher->done = batch;
    pthread_cond_signal(&batcher->done_signal);
    if (!batch->next && batcher->hooks.wake)
        batcher->hooks.wake(batcher->hooks.context);
    pthread_mutex_unlock(&batcher->done_lock);
}

static void finish_pinned(struct batcher *batcher, struct batch *batch)
{
    batch_finish(batch, batcher->engine, &batcher->hooks);
    gpu_slab_give(batcher->gpu, batch->slab);
    batch->next = batcher->spare;
    batcher->spare = batch;
}

bool batcher_expects_answers(const struct batcher *batcher)
{
    return batcher->n_in_flight > 0 && clock_monotonic_ns() - batcher->submitted_ns < POLL_NS;
}

static void await_batches(struct batcher *batcher)
{
    while (!batcher->done && batcher_expects_answers(batcher))
        sched_yield();
    pthread_mutex_lock(&batcher->done_lock);
    while (!batcher->done)
        pthread_cond_wait(&batcher->done_signal, &batcher->done_lock);
    struct batch *batch = atomic_exchange(&batcher->done, NULL);
    pthread_mutex_unlock(&batcher->done_lock);
    while (batch) {
        struct batch *next = batch->next;
        finish_pinned(batcher, batch);
        batcher->n_in_flight--;
        batch = next;
    }
}

bool batcher_collect(struct batcher *batcher)
{
    if (!batcher->done)
        return false;
    await_batches(batcher);
    return true;
}

bool batcher_is_backed_up(const struct batcher *batcher)
{
    return batcher->insists_on_gpu && batcher->n_in_flight >= MAX_BATCHES_IN_FLIGHT;
}

static struct batch *take_pinned(struct batcher *batcher, const struct lookup *lookup)
{
    bool owner_holds_back = batcher->insists_on_gpu && !lookup->waiter;
    size_t max_in_flight = lookup->is_pinned ? MAX_LENT_BATCHES : MAX_BATCHES_IN_FLIGHT;
    if (batcher->n_in_flight >= max_in_flight && !owner_holds_back)
        return NULL;
    if (!batcher->spare && !(batcher->spare = calloc(1, sizeof *batcher->spare)))
        return NULL;
    struct gpu_slab *slab = gpu_slab_take(batcher->gpu);
    if (!slab)
        return NULL;
    struct batch *batch = batcher->spare;
    batcher->spare = batch->next;
    batch->batcher = batcher;
    batch->slab = slab;
    batch->max_bases = SLAB_BASES;
    slab->n_jobs = 0;
    slab->on_done = on_slab_done;
    slab->owner = batch;
    return batch;
}

static bool gpu_pays(const struct batcher *batcher, const struct lookup *lookup)
{
    const struct access *waiter = lookup->waiter;
    /* No other keys will join a waiter's, so they must repay a launch alone. */
    size_t min_keys = waiter ? GPU_MIN_BATCH_KEYS : GPU_MIN_REQUEST_KEYS;
    if (!batcher->gpu || (!batcher->insists_on_gpu && lookup->n_keys < min_keys))
        return false;
    /* The launcher needs locks that a transaction holds, and a quick access may not wait. */
    if (waiter && (waiter->transaction || waiter->gate))
        return false;
    const struct gpu_filter *placed = entry_gpu_filter(lookup->entry);
    if (!placed || batcher->insists_on_gpu)
        return placed != NULL;
    enum gpu_placement placement = gpu_placement(placed);
    if (placement != PLACEMENT_SIEVE)
        return placement != PLACEMENT_CPU;
    return atomic_load_explicit(&lookup->entry->extras->sieve_stats.recent_present_permille,
                                memory_order_relaxed) <= SIEVE_MAX_PRESENT_PERMILLE;
}

/* With the card behind, the CPU takes the keys, unless a waiter insists on the GPU, or feeds
 * the card faster than it could answer a slab itself. */
static struct batch *choose_batch(struct batcher *batcher, const struct lookup *lookup)
{
    if (!gpu_pays(batcher, lookup))
        return &batcher->plain;
    if (batcher->pinned)
        return batcher->pinned;
    batcher_collect(batcher);
    while (!(batcher->pinned = take_pinned(batcher, lookup))) {
        if (!(batcher->insists_on_gpu || lookup->is_pinned) || !lookup->waiter ||
            batcher->n_in_flight == 0)
            return &batcher->plain;
        await_batches(batcher);
    }
    return batcher->pinned;
}

/* Keys that come while others are out belong to a pipeline, which hides the round trip. */
static bool repays_launch(const struct batcher *batcher, const struct batch *batch)
{
    if (batcher->insists_on_gpu)
        return batch->n_keys > 0;
    bool is_pipelined = batcher->n_in_flight > 0;
    return batch->n_keys >= (is_pipelined ? GPU_MIN_PIPELINED_KEYS : GPU_MIN_BATCH_KEYS);
}

static void dispatch(struct batcher *batcher, struct batch *batch)
{
    if (batch == &batcher->plain) {
        batch_finish(batch, batcher->engine, &batcher->hooks);
        return;
    }
    batcher->pinned = NULL;
    if (!repays_launch(batcher, batch)) {
        finish_pinned(batcher, batch);
        return;
    }
    batcher->n_in_flight++;
    batcher->submitted_ns = clock_monotonic_ns();
    gpu_submit(batcher->gpu, batch->slab);
}

void *batcher_room(struct batcher *batcher, const struct lookup *lookup, size_t *max_keys)
{
    for (;;) {
        batcher->filling = choose_batch(batcher, lookup);
        void *room = batch_open_job(batcher->filling, lookup, max_keys);
        /* A sliver of room would cost a read of its own. */
        size_t min_keys = MIN_ROOM_BYTES / lookup_key_bytes(lookup);
        if (*max_keys >= min_u64(lookup->n_keys, min_keys) && *max_keys > 0)
            return room;
        dispatch(batcher, batcher->filling);
    }
}

void batcher_commit(struct batcher *batcher, const struct lookup *lookup, struct ticket ticket,
                    size_t n_keys)
{
    if (n_keys > 0)
        batch_commit(batcher->filling, lookup, ticket, n_keys);
}

/* A slab holds no key's bytes, so these are answered while they are at hand. */
__attribute__((noinline)) static void answer_imported(struct batcher *batcher,
                                                      const struct lookup *lookup,
                                                      const struct keys *keys, struct ticket ticket)
{
    struct engine *engine = batcher->engine;
    struct access own = {.engine = engine};
    uint64_t started_ns = clock_monotonic_ns();
    for (size_t at = 0, n; at < keys->n_keys; at += n, ticket.first_key += n) {
        uint8_t present[SLICE_KEYS / 8];
        n = min_u64(SLICE_KEYS, keys->n_keys - at);
        entry_query_imported(lookup->waiter ? lookup->waiter : &own, lookup->entry, keys, at, n,
                             present);
        batcher->hooks.deliver(ticket, (struct answers){present, 0, n});
    }
    histogram_add(&engine->lookup_stats.cpu.keys, keys->n_keys);
    histogram_add(&engine->lookup_stats.cpu.latency_ns, clock_monotonic_ns() - started_ns);
}

void batcher_add(struct batcher *batcher, const struct lookup *lookup, const struct keys *keys,
                 struct ticket ticket)
{
    if (lookup->entry->imported) {
        answer_imported(batcher, lookup, keys, ticket);
        return;
    }
    size_t key_bytes = lookup_key_bytes(lookup);
    for (size_t at = 0, n; at < keys->n_keys; at += n, ticket.first_key += n) {
        void *room = batcher_room(batcher, lookup, &n);
        n = min_u64(n, keys->n_keys - at);
        if (!lookup->arrives_as_words)
            keys_digest(keys, lookup->format, at, n, room);
        else if (lookup->is_pinned && batcher->filling == batcher->pinned)
            batch_lend(batcher->pinned, keys, at);
        else if (n * key_bytes >= UNCACHED_MIN_BYTES && batcher->filling == batcher->pinned &&
                 batcher->pinned->n_keys + n >= GPU_MIN_BATCH_KEYS)
            copy_uncached(room, keys->data + at * key_bytes, n * key_bytes);
        else
            memcpy(room, keys->data + at * key_bytes, n * key_bytes);
        batcher_commit(batcher, lookup, ticket, n);
    }
}

void batcher_flush(struct batcher *batcher)
{
    if (batcher->pinned)
        dispatch(batcher, batcher->pinned);
    dispatch(batcher, &batcher->plain);
}

void batcher_drain(struct batcher *batcher)
{
    batcher_flush(batcher);
    while (batcher->n_in_flight > 0)
        await_batches(batcher);
}

void batcher_free(struct batcher *batcher)
{
    if (!batcher)
        return;
    batcher_drain(batcher);
    while (batcher->spare) {
        struct batch *batch = batcher->spare;
        batcher->spare = batch->next;
        free(batch);
    }
    pthread_cond_destroy(&batcher->done_signal);
    pthread_mutex_destroy(&batcher->done_lock);
    free(batcher);
}
