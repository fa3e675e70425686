/* stripes.c: a counting sort of the keys for each stage, whose blocks get an equal share of the
 * stripes. The sort is stable, so each block meets its keys in the order given. */
#include "filter/bloom/stripes.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "filter/bloom/probe.h"
#include "filter/change.h"
#include "filter/chunk.h"
#include "filter/sizing.h"

/* In a smaller layer, cores would mostly be passing the same cache lines back and forth. */
#define MIN_LAYER_BYTES MiB

_Static_assert((int)BLOOM_MAX_STAGES <= (int)FILTER_STRIPES, "every stage needs a stripe");

struct striped_add {
    struct change change;
    struct layer_state *newest;
    const uint64_t *digests;
    size_t n_keys, n_new;
    unsigned n_stages, stripes_per_stage;

    /* The keys that no older layer has, in order. */
    size_t n_wanted;
    uint16_t wanted[STRIPED_MAX_KEYS];

    /* Those keys once for each stage, by stripe. Stripe i ends at ends[i]. */
    struct buffer sorted;
    uint64_t *hashes;
    uint16_t *origins;
    size_t ends[FILTER_STRIPES];

    uint8_t stripe_of[STRIPED_MAX_KEYS]; /* while a stage is sorted */
    uint8_t is_new[STRIPED_MAX_KEYS];
};

enum status striped_add_new(struct striped_add **out)
{
    if (!(*out = malloc(sizeof **out)))
        return fail_no_memory();
    (*out)->sorted = (struct buffer){0};
    return STATUS_OK;
}

void striped_add_free(struct striped_add *add)
{
    if (add)
        buffer_free(&add->sorted);
    free(add);
}

uint64_t stripes_room(const struct filter *filter)
{
    const struct layer *newest = &state_newest(filter)->layer;
    bool suits = filter->spec.kind == FILTER_BLOOM && filter->spec.window_ms == 0 &&
                 newest->size_bytes >= MIN_LAYER_BYTES;
    return suits ? layer_room(newest) : 0;
}

static void find_wanted(struct striped_add *add)
{
    const struct filter *filter = add->change.filter;
    size_t n_wanted = 0;
    for (size_t first = 0; first < add->n_keys; first += CHUNK_KEYS) {
        size_t n_keys = min_u64(add->n_keys - first, CHUNK_KEYS);
        struct chunk_bits found;
        chunk_query(filter, filter->layers, filter->n_layers - 1, add->digests + first, n_keys,
                    &found);
        struct chunk_bits missing = chunk_not(&found, n_keys);
        FOR_EACH_BIT (i, &missing, n_keys)
            add->wanted[n_wanted++] = (uint16_t)(first + i);
    }
    add->n_wanted = n_wanted;
}

static void sort_stage(struct striped_add *add, unsigned stage)
{
    /* The stripe follows from the block, not the hash, so that no block lies in two. */
    uint64_t n_blocks = add->newest->layer.shape.n_cells;
    uint64_t scale = UINT64_MAX / n_blocks * add->stripes_per_stage;
    const uint64_t *digests = add->digests;
    const uint16_t *wanted = add->wanted;
    size_t n_wanted = add->n_wanted, next[FILTER_STRIPES] = {0};
    for (size_t i = 0; i < n_wanted; i++) {
        uint64_t block = bloom_block(bloom_stage_hash(digests[wanted[i]], stage), n_blocks);
        uint8_t stripe = (uint8_t)multiply_high(block, scale);
        add->stripe_of[i] = stripe;
        next[stripe]++;
    }
    size_t end = stage * n_wanted;
    for (unsigned stripe = 0; stripe < add->stripes_per_stage; stripe++) {
        size_t start = end;
        add->ends[stage * add->stripes_per_stage + stripe] = end += next[stripe];
        next[stripe] = start;
    }
    uint64_t *hashes = add->hashes;
    uint16_t *origins = add->origins;
    for (size_t i = 0; i < n_wanted; i++) {
        size_t at = next[add->stripe_of[i]]++;
        hashes[at] = bloom_stage_hash(digests[wanted[i]], stage);
        origins[at] = wanted[i];
    }
}

enum status striped_add_begin(struct striped_add *add, struct filter *filter,
                              const uint64_t *digests, size_t n_keys, struct buffer *effects)
{
    assert(n_keys <= STRIPED_MAX_KEYS);
    add->change = (struct change){.filter = filter, .effects = effects};
    add->newest = state_newest(filter);
    add->digests = digests;
    add->n_keys = n_keys;
    add->n_new = 0;
    add->n_stages = add->newest->layer.shape.n_stages;
    add->stripes_per_stage = FILTER_STRIPES / add->n_stages;

    size_t n_sorted = add->n_stages * n_keys;
    if (!buffer_reserve(&add->sorted, n_sorted * (sizeof *add->hashes + sizeof *add->origins)))
        return STATUS_NO_MEMORY;
    enum status status =
        change_reserve(&add->change, EFFECT_HEADER_BYTES + n_keys * sizeof *digests);
    if (status != STATUS_OK)
        return status;
    add->hashes = (uint64_t *)(void *)add->sorted.data;
    add->origins = (uint16_t *)(add->hashes + n_sorted);

    memset(add->is_new, 0, round_up(n_keys, 8));
    find_wanted(add);
    for (unsigned stage = 0; stage < add->n_stages; stage++)
        sort_stage(add, stage);
    return STATUS_OK;
}

/* At most CHUNK_KEYS. A key is recorded at the first stage that lacked it. */
static void set_run(struct striped_add *add, unsigned stage, size_t first, size_t n_keys)
{
    const struct layer *layer = &add->newest->layer;
    struct chunk_bits changed;
    add->change.filter->simd->bloom_set(layer_stage(layer, stage), layer->shape.n_cells,
                                        add->hashes + first, n_keys, changed.words);
    const uint64_t *digests = add->digests;
    const uint16_t *origins = add->origins + first;
    uint64_t fresh[CHUNK_KEYS];
    size_t n_fresh = 0;
    FOR_EACH_BIT (i, &changed, n_keys) {
        fresh[n_fresh] = digests[origins[i]];
        n_fresh += !add->is_new[origins[i]];
        add->is_new[origins[i]] = 1;
    }
    if (n_fresh == 0)
        return;
    add->n_new += n_fresh;
    size_t size_bytes = n_fresh * sizeof *fresh;
    char *to = change_append(&add->change, EFFECT_BLOOM_KEYS, layer->serial, size_bytes);
    if (to)
        memcpy(to, fresh, size_bytes);
}

void striped_add_visit(struct striped_add *add, unsigned stripe)
{
    unsigned stage = stripe / add->stripes_per_stage;
    if (stage >= add->n_stages)
        return; /* left over by the division */
    size_t end = add->ends[stripe];
    for (size_t at = stripe ? add->ends[stripe - 1] : 0; at < end; at += CHUNK_KEYS)
        set_run(add, stage, at, min_u64(end - at, CHUNK_KEYS));
}

void striped_add_finish(struct striped_add *add)
{
    add->newest->layer.n_keys += add->n_new;
    add->newest->counts_changed = add->n_new > 0;
    change_finish(&add->change);
}

void striped_add_answers(const struct striped_add *add, uint8_t *was_new)
{
    /* The product gathers the low bits of eight bytes in its top byte. */
    for (size_t i = 0; i < bitmap_bytes(add->n_keys); i++)
        was_new[i] = (uint8_t)(load_u64(add->is_new + 8 * i) * UINT64_C(0x0102040810204080) >> 56);
}
