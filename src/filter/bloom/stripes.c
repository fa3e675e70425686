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

enum { STAGGER_PLACES = 8 }; /* keeps bins out of each other's cache sets */

struct sort {
    const uint64_t *digests;
    size_t n_keys;
    unsigned n_bins, bin_places;
    uint64_t scale;   /* 2^64 over the blocks in a row that share a stripe; stripes wrap around */
    uint64_t *hashes; /* places for the bins, and n_keys more */
    const uint16_t *picked; /* the indices of the keys, or NULL for all the digests */
    uint16_t *origins;      /* with `picked`, gets each hash's index */
};

/* Sorts one stage's hashes into `bins`, from the place `first` on. It is stable, so each block
 * meets its keys in the order given. One pass nearly always does: a bin that overflows spoils the
 * next, but the pass has then counted the keys, and a second has bins of the right sizes. */
__attribute__((always_inline)) static inline void sort_stage(struct sort sort,
                                                             struct layer_shape shape,
                                                             unsigned stage, uint32_t first,
                                                             struct bin *bins)
{
    for (unsigned i = 0; i < sort.n_bins; i++)
        bins[i] = (struct bin){0, sort.bin_places};
    for (bool fits = false; !fits;) {
        for (uint32_t i = 0, at = first; i < sort.n_bins; i++) {
            uint32_t n_places = bins[i].end - bins[i].start;
            bins[i] = (struct bin){at, at};
            at += n_places;
        }
        for (size_t i = 0; i < sort.n_keys; i++) {
            size_t origin = sort.picked ? sort.picked[i] : i;
            uint64_t hash = bloom_stage_hash(sort.digests[origin], stage);
            /* The stripe follows from the block, not the hash, so that no block lies in two. */
            uint64_t stripe = multiply_high(bloom_block(&shape, hash), sort.scale) % BULK_STRIPES;
            uint32_t at = bins[stripe].end++;
            sort.hashes[at] = hash;
            if (sort.picked)
                sort.origins[at] = (uint16_t)origin;
        }
        fits = true;
        for (unsigned i = 1; i < sort.n_bins; i++)
            fits &= bins[i - 1].end <= bins[i].start;
    }
}

/* ---- Bulk fills ---- */

/* Stripes take turns every 8 blocks, so they stay even when the digests arrive sorted. */
#define INTERLEAVED (UINT64_C(1) << 61)

/* Waits for a stripe only when a whole round found none free. There is no order and no barrier, at
 * which a thread that lost its core would hold up all the others. */
static void empty_bins(struct stripe_lock *locks, const struct layer *layer, unsigned stage,
                       const uint64_t *hashes, const struct bin *bins, unsigned stripe)
{
    const struct simd *simd = simd_fastest();
    uint64_t changed[BULK_BATCH_KEYS / GROUP_KEYS], left = 0;
    for (unsigned i = 0; i < BULK_STRIPES; i++)
        left |= (uint64_t)(bins[i].start < bins[i].end) << i;
    for (unsigned n_passed = 0; left; n_passed++, stripe = (stripe + 1) % BULK_STRIPES) {
        pthread_mutex_t *mutex = &locks[stripe].mutex;
        if (!(left >> stripe & 1) ||
            (n_passed > BULK_STRIPES ? pthread_mutex_lock : pthread_mutex_trylock)(mutex) != 0)
            continue;
        simd->bloom_set(layer_stage(layer, stage), &layer->shape, hashes + bins[stripe].start,
                        bins[stripe].end - bins[stripe].start, changed);
        pthread_mutex_unlock(mutex);
        left ^= UINT64_C(1) << stripe;
        n_passed = 0;
    }
}

void bloom_set_shared(struct stripe_lock *locks, const struct layer *layer, const uint64_t *digests,
                      size_t n_keys)
{
    const struct layer_shape *shape = &layer->shape;
    enum { BIN_PLACES = 2 * BULK_BATCH_KEYS / BULK_STRIPES + STAGGER_PLACES };
    uint64_t hashes[BULK_STRIPES * BIN_PLACES + BULK_BATCH_KEYS];
    struct bin bins[BULK_STRIPES];
    struct sort sort = {digests, n_keys, BULK_STRIPES, BIN_PLACES, INTERLEAVED, .hashes = hashes};
    for (unsigned stage = 0; stage < shape->n_stages; stage++) {
        sort_stage(sort, *shape, stage, 0, bins);
        empty_bins(locks, layer, stage, hashes, bins, digests[0] % BULK_STRIPES);
    }
}

static void fill(struct bulk *bulk, const uint64_t *digests, size_t n_keys)
{
    bloom_set_shared(bulk->locks, &bulk->filter->layers[0]->layer, digests, n_keys);
}

/* ---- Parallel adds, to the open layer. Each stage has an equal share of the stripes. ---- */

/* In a smaller layer, cores would mostly be passing the same cache lines back and forth. */
#define MIN_LAYER_BYTES MiB

_Static_assert((int)BLOOM_MAX_STAGES <= (int)PARALLEL_STRIPES, "every stage needs a stripe");

struct sorted_add {
    struct change change;
    size_t n_new;
    struct bin bins[PARALLEL_STRIPES];
    uint16_t picked[PARALLEL_MAX_KEYS]; /* the keys that no older layer has */
    uint8_t is_new[PARALLEL_MAX_KEYS];
    uint16_t *origins; /* after the hashes */
    uint64_t hashes[];
};

static uint64_t room(const struct filter *filter)
{
    bool suits = filter->spec->window_ms == 0 && !filter->more->frozen &&
                 state_open_layer(filter)->layer.size_bytes >= MIN_LAYER_BYTES;
    return suits ? growth_room(filter) : 0;
}

static size_t pick_keys(const struct striped_add *add, const struct filter *filter,
                        uint16_t *picked)
{
    size_t n_picked = 0;
    for (size_t first = 0; first < add->n_keys; first += CHUNK_KEYS) {
        size_t n_keys = min_u64(add->n_keys - first, CHUNK_KEYS);
        struct chunk_bits found;
        chunk_query_generation(filter, false, add->digests + first, n_keys, &found);
        struct chunk_bits missing = chunk_not(&found, n_keys);
        FOR_EACH_BIT (i, &missing, n_keys)
            picked[n_picked++] = (uint16_t)(first + i);
    }
    return n_picked;
}

static enum status begin(struct striped_add *add, struct filter *filter, struct buffer *effects)
{
    assert(add->n_keys <= PARALLEL_MAX_KEYS);
    const struct layer_shape *shape = &state_open_layer(filter)->layer.shape;
    unsigned n_bins = PARALLEL_STRIPES / shape->n_stages;
    unsigned bin_places = 5 * (unsigned)add->n_keys / 4 / n_bins + STAGGER_PLACES;
    size_t n_places = shape->n_stages * ((size_t)n_bins * bin_places + add->n_keys);
    if (!buffer_reserve(&add->scratch, sizeof(struct sorted_add) +
                                           n_places * (sizeof(uint64_t) + sizeof(uint16_t))))
        return STATUS_NO_MEMORY;
    struct sorted_add *sorted = (void *)add->scratch.data;
    sorted->change = (struct change){.filter = filter, .effects = effects};
    sorted->n_new = 0;
    sorted->origins = (uint16_t *)(sorted->hashes + n_places);
    memset(sorted->is_new, 0, round_up(add->n_keys, 8));

    size_t n_picked = pick_keys(add, filter, sorted->picked);
    uint64_t scale = UINT64_MAX / shape->n_cells * n_bins;
    struct sort sort = {add->digests, n_picked,       n_bins,         bin_places,
                        scale,        sorted->hashes, sorted->picked, sorted->origins};
    struct bin *bins = sorted->bins;
    for (unsigned stage = 0; stage < shape->n_stages; stage++, bins += n_bins)
        sort_stage(sort, *shape, stage, stage ? bins[-1].end : 0, bins);
    return change_reserve(&sorted->change, EFFECT_HEADER_BYTES + add->n_keys * sizeof(uint64_t));
}

/* At most CHUNK_KEYS. A key's effect is appended at the first stage that lacked it. */
static void set_run(const struct striped_add *add, unsigned stage, size_t first, size_t n_keys)
{
    struct sorted_add *sorted = (void *)add->scratch.data;
    const struct filter *filter = sorted->change.filter;
    const struct layer *layer = &state_open_layer(filter)->layer;
    struct chunk_bits changed;
    filter->more->simd->bloom_set(layer_stage(layer, stage), &layer->shape, sorted->hashes + first,
                                  n_keys, changed.words);
    const uint64_t *digests = add->digests;
    const uint16_t *origins = sorted->origins + first;
    uint8_t *is_new = sorted->is_new;
    uint64_t fresh[CHUNK_KEYS];
    size_t n_fresh = 0;
    FOR_EACH_BIT (i, &changed, n_keys) {
        fresh[n_fresh] = digests[origins[i]];
        n_fresh += !is_new[origins[i]];
        is_new[origins[i]] = 1;
    }
    if (n_fresh == 0)
        return;
    sorted->n_new += n_fresh;
    size_t size_bytes = n_fresh * sizeof *fresh;
    char *to = change_append(&sorted->change, EFFECT_BLOOM_KEYS, layer->serial, size_bytes);
    if (to)
        memcpy(to, fresh, size_bytes);
}

static void visit(struct striped_add *add, unsigned stripe)
{
    const struct sorted_add *sorted = (void *)add->scratch.data;
    unsigned n_stages = state_open_layer(sorted->change.filter)->layer.shape.n_stages;
    unsigned stage = stripe / (PARALLEL_STRIPES / n_stages);
    if (stage >= n_stages)
        return; /* left over by the division */
    struct bin bin = sorted->bins[stripe];
    for (size_t at = bin.start; at < bin.end; at += CHUNK_KEYS)
        set_run(add, stage, at, min_u64(bin.end - at, CHUNK_KEYS));
}

static void finish(struct striped_add *add)
{
    struct sorted_add *sorted = (void *)add->scratch.data;
    struct layer_state *open = state_open_layer(sorted->change.filter);
    open->layer.n_keys += sorted->n_new;
    open->counts_changed = sorted->n_new > 0;
    change_finish(&sorted->change);
}

static void answer(const struct striped_add *add, uint8_t *was_new)
{
    const struct sorted_add *sorted = (void *)add->scratch.data;
    /* The product gathers the low bits of eight bytes in its top byte. */
    for (size_t i = 0; i < bitmap_bytes(add->n_keys); i++)
        was_new[i] =
            (uint8_t)(load_u64(sorted->is_new + 8 * i) * UINT64_C(0x0102040810204080) >> 56);
}

const struct parallel_writes bloom_parallel = {fill, NULL, room, begin, visit, finish, answer};
