/* stripes.c: setting Bloom bits from many threads, for bulk fills and parallel adds.
 *
 * Eight atomic ORs a key would cost more than the memory access, so keys are sorted by stripe. */
#include <assert.h>

#include "base/bitmap.h"
#include "filter/bloom/bloom.h"
#include "filter/bloom/probe.h"
#include "filter/bulk.h"
#include "filter/change.h"
#include "filter/chunk.h"
#include "filter/growth.h"
#include "filter/parallel.h"
#include "filter/twins.h"

/* One stripe's share of the sorted hashes. */
struct bin {
    uint32_t start, end;
};

/* Keys are sorted a byte's worth at a time. Bins start at multiples of this, and have as many
 * places to spare, which keeps them out of each other's cache sets. */
enum { STEP_KEYS = 8 };

struct sort {
    const uint64_t *digests;
    size_t n_keys;
    unsigned n_bins, bin_places;
    uint64_t scale;   /* 2^64 over the blocks in a row that share a stripe; stripes wrap around */
    uint64_t *hashes; /* places for the bins, and n_keys more */
    const uint8_t *unwanted; /* NULL, or a bitmap of the keys to put in one more bin, at the end */
    uint32_t *places;        /* with `unwanted`, gets each key's place */
};

/* A loop for each link of the chain from key to place. Where loads may not pass stores whose
 * address is unknown, as in many virtual machines, one loop would take the keys in single file. */
__attribute__((always_inline)) static inline void sort_step(struct sort sort,
                                                            const struct layer_shape *shape,
                                                            unsigned stage, size_t first,
                                                            size_t n_keys, struct bin *bins)
{
    uint64_t hashes[STEP_KEYS], stripes[STEP_KEYS];
    uint32_t places[STEP_KEYS];
    unsigned unwanted = sort.unwanted ? sort.unwanted[first / 8] >> first % 8 : 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < n_keys; i++) {
        hashes[i] = bloom_stage_hash(sort.digests[first + i], stage);
        /* The stripe follows from the block, not the hash, so that no block lies in two. */
        stripes[i] = multiply_high(bloom_block(shape, hashes[i]), sort.scale) % N_STRIPES;
    }
    for (unwanted %= 1U << n_keys; unwanted; unwanted &= unwanted - 1)
        stripes[__builtin_ctz(unwanted)] = sort.n_bins;
#pragma GCC unroll 8
    for (size_t i = 0; i < n_keys; i++)
        places[i] = bins[stripes[i]].end++;
#pragma GCC unroll 8
    for (size_t i = 0; i < n_keys; i++)
        sort.hashes[places[i]] = hashes[i];
    if (sort.unwanted)
        memcpy(sort.places + first, places, n_keys * sizeof *places);
}

/* Sorts one stage's hashes into n_bins + 1 `bins`, from the place `first` on. It is stable, so each
 * block meets its keys in the order given. One pass nearly always does: a bin that overflows spoils
 * the next, but the pass has then counted the keys, and a second has bins of the right sizes. */
__attribute__((always_inline)) static inline void sort_stage(struct sort sort,
                                                             struct layer_shape shape,
                                                             unsigned stage, uint32_t first,
                                                             struct bin *bins)
{
    for (unsigned i = 0; i <= sort.n_bins; i++)
        bins[i] = (struct bin){0, sort.bin_places};
    for (bool fits = false; !fits;) {
        for (uint32_t i = 0, at = first; i <= sort.n_bins; i++) {
            uint32_t n_places = (uint32_t)round_up(bins[i].end - bins[i].start, STEP_KEYS);
            bins[i] = (struct bin){at, at};
            at += n_places;
        }
        size_t at = 0;
        for (; at + STEP_KEYS <= sort.n_keys; at += STEP_KEYS)
            sort_step(sort, &shape, stage, at, STEP_KEYS, bins);
        for (; at < sort.n_keys; at++)
            sort_step(sort, &shape, stage, at, 1, bins);
        fits = true;
        for (unsigned i = 0; i < sort.n_bins; i++)
            fits &= bins[i].end <= bins[i + 1].start;
    }
}

/* ---- Bulk fills ---- */

/* Stripes take turns every 8 blocks, so they stay even when the digests arrive sorted. */
#define INTERLEAVED (UINT64_C(1) << 61)

enum { BIN_PLACES = 2 * BULK_BATCH_KEYS / N_STRIPES + STEP_KEYS };

struct sorted_stage {
    const struct layer *layer;
    unsigned stage;
    struct bin bins[N_STRIPES + 1];
    uint64_t hashes[N_STRIPES * BIN_PLACES + BULK_BATCH_KEYS];
};

static void empty_bin(void *context, unsigned stripe)
{
    const struct sorted_stage *sorted = context;
    struct bin bin = sorted->bins[stripe];
    uint64_t changed[BULK_BATCH_KEYS / GROUP_KEYS];
    simd_fastest()->bloom_set(layer_stage(sorted->layer, sorted->stage), &sorted->layer->shape,
                              sorted->hashes + bin.start, bin.end - bin.start, changed);
}

void bloom_set_shared(struct stripe_lock *locks, const struct layer *layer, const uint64_t *digests,
                      size_t n_keys)
{
    struct sorted_stage sorted;
    struct sort sort = {digests,    n_keys,      N_STRIPES,
                        BIN_PLACES, INTERLEAVED, .hashes = sorted.hashes};
    sorted.layer = layer;
    for (sorted.stage = 0; sorted.stage < layer->shape.n_stages; sorted.stage++) {
        sort_stage(sort, layer->shape, sorted.stage, 0, sorted.bins);
        uint64_t wanted = 0;
        for (unsigned i = 0; i < N_STRIPES; i++)
            wanted |= (uint64_t)(sorted.bins[i].start < sorted.bins[i].end) << i;
        stripes_visit(locks, wanted, digests[0] % N_STRIPES, empty_bin, &sorted);
    }
}

static void fill(struct bulk *bulk, const uint64_t *digests, size_t n_keys)
{
    bloom_set_shared(bulk->locks, &bulk->filter->layers[0]->layer, digests, n_keys);
}

/* ---- Parallel adds, to the open layer. Each stage has an equal share of the stripes. ---- */

/* In a smaller layer, cores would mostly be passing the same cache lines back and forth. */
#define MIN_LAYER_BYTES MiB

_Static_assert((int)BLOOM_MAX_STAGES <= (int)N_STRIPES, "every stage needs a stripe");

struct sorted_add {
    struct change change;
    const struct layer *layer;
    size_t n_new;
    struct bin bins[N_STRIPES + 1];
    uint32_t *places;  /* of each stage's keys, in the order given */
    uint8_t *changed;  /* a bit for each place */
    uint64_t hashes[]; /* those two follow */
};

static uint64_t room(const struct filter *filter)
{
    bool suits = filter->spec->window_ms == 0 && !filter->more->frozen &&
                 state_open_layer(filter)->layer.size_bytes >= MIN_LAYER_BYTES;
    return suits ? growth_room(filter) : 0;
}

/* Each stage has two and a half places for a key's hash, and notes which it took. */
static size_t key_bytes(const struct filter *filter)
{
    size_t stage_bytes = 5 * sizeof(uint64_t) / 2 + sizeof(uint32_t);
    return state_open_layer(filter)->layer.shape.n_stages * stage_bytes + sizeof(uint64_t);
}

static enum status begin(struct striped_add *add, struct filter *filter, struct buffer *effects)
{
    assert(add->n_keys <= PARALLEL_MAX_KEYS);
    const struct layer *layer = &state_open_layer(filter)->layer;
    unsigned n_stages = layer->shape.n_stages, n_bins = N_STRIPES / n_stages;
    size_t n_keys = round_up(add->n_keys, STEP_KEYS);
    size_t bin_places = round_up(3 * n_keys / 2 / n_bins, 2 * STEP_KEYS) + STEP_KEYS;
    size_t n_places = n_bins * bin_places + n_keys; /* of a stage */
    if (!buffer_reserve(&add->scratch, sizeof(struct sorted_add) +
                                           n_stages * (n_places * sizeof(uint64_t) +
                                                       n_keys * sizeof(uint32_t) + n_places / 8)))
        return STATUS_NO_MEMORY;
    struct sorted_add *sorted = (void *)add->scratch.data;
    sorted->change = (struct change){.filter = filter, .effects = effects};
    sorted->layer = layer;
    sorted->places = (uint32_t *)(sorted->hashes + n_stages * n_places);
    sorted->changed = memset(sorted->places + n_stages * n_keys, 0, n_stages * n_places / 8);

    struct chunk_bits older[PARALLEL_MAX_KEYS / CHUNK_KEYS];
    for (size_t at = 0; at < add->n_keys; at += CHUNK_KEYS)
        chunk_query_generation(filter, false, add->digests + at,
                               min_u64(add->n_keys - at, CHUNK_KEYS), &older[at / CHUNK_KEYS]);
    struct sort sort = {add->digests,
                        add->n_keys,
                        n_bins,
                        (unsigned)bin_places,
                        UINT64_MAX / layer->shape.n_cells * n_bins,
                        sorted->hashes,
                        (const uint8_t *)older,
                        sorted->places};
    for (unsigned stage = 0; stage < n_stages; stage++, sort.places += add->n_keys)
        sort_stage(sort, layer->shape, stage, (uint32_t)(stage * n_places),
                   sorted->bins + (size_t)stage * n_bins);
    return change_reserve(&sorted->change, EFFECT_HEADER_BYTES + add->n_keys * sizeof(uint64_t));
}

static void visit(struct striped_add *add, unsigned stripe)
{
    const struct sorted_add *sorted = (void *)add->scratch.data;
    const struct layer *layer = sorted->layer;
    unsigned stage = stripe / (N_STRIPES / layer->shape.n_stages);
    if (stage >= layer->shape.n_stages)
        return; /* left over by the division */
    struct bin bin = sorted->bins[stripe];
    uint64_t changed[PARALLEL_MAX_KEYS / GROUP_KEYS];
    simd_fastest()->bloom_set(layer_stage(layer, stage), &layer->shape, sorted->hashes + bin.start,
                              bin.end - bin.start, changed);
    memcpy(sorted->changed + bin.start / 8, changed, bitmap_bytes(bin.end - bin.start));
}

/* Which of up to 64 keys lacked a bit in any stage. */
static uint64_t find_new(const struct striped_add *add, size_t first, size_t n_keys)
{
    const struct sorted_add *sorted = (void *)add->scratch.data;
    uint64_t bits = 0;
    for (size_t stage = 0; stage < sorted->layer->shape.n_stages; stage++) {
        const uint32_t *places = sorted->places + stage * add->n_keys + first;
        uint64_t lacked = 0;
        for (size_t i = n_keys; i-- > 0;)
            lacked = 2 * lacked + bitmap_get(sorted->changed, places[i]);
        bits |= lacked;
    }
    return bits;
}

static void answer(struct striped_add *add, uint8_t *was_new)
{
    struct sorted_add *sorted = (void *)add->scratch.data;
    sorted->n_new = 0;
    for (size_t first = 0; first < add->n_keys; first += GROUP_KEYS) {
        size_t n_keys = min_u64(add->n_keys - first, GROUP_KEYS);
        uint64_t bits = find_new(add, first, n_keys), n_new = (uint64_t)__builtin_popcountll(bits);
        if (was_new)
            memcpy(was_new + first / 8, &bits, bitmap_bytes(n_keys));
        sorted->n_new += n_new;
        char *to = n_new == 0 ? NULL
                              : change_append(&sorted->change, EFFECT_BLOOM_KEYS,
                                              sorted->layer->serial, n_new * sizeof(uint64_t));
        if (to && n_new == GROUP_KEYS)
            memcpy(to, add->digests + first, GROUP_KEYS * sizeof(uint64_t));
        else
            for (; to && bits; bits &= bits - 1, to += sizeof(uint64_t))
                store_u64(to, add->digests[first + (size_t)__builtin_ctzll(bits)]);
    }
}

static void finish(struct striped_add *add)
{
    struct sorted_add *sorted = (void *)add->scratch.data;
    struct layer_state *open = state_open_layer(sorted->change.filter);
    open->layer.n_keys += sorted->n_new;
    open->counts_changed = sorted->n_new > 0;
    change_finish(&sorted->change);
}

const struct parallel_writes bloom_parallel = {fill,  NULL,  room,   key_bytes,
                                               begin, visit, answer, finish};
