/* query.c: lookups through stages and layers. Each is a pass over the keys still undecided, so that
 * the loops prefetch only lines that will be read. */
#include "base/bitmap.h"
#include "filter/bloom/probe.h"
#include "filter/chunk.h"
#include "filter/window.h"

/* The last stage goes first: keys that come from a sieve are known to pass the first one, so only
 * the others can rule them out. `passed` starts zeroed. */
static void query_bloom_layer(const struct simd *simd, const struct layer *layer,
                              const uint64_t *digests, size_t n_keys, struct chunk_bits *passed)
{
    uint64_t hashes[CHUNK_KEYS];
    unsigned stage = layer->shape.n_stages - 1U;
    for (size_t i = 0; stage > 0 && i < n_keys; i++)
        hashes[i] = bloom_stage_hash(digests[i], stage);
    simd->bloom_test(layer_stage(layer, stage), layer->shape.n_cells, stage > 0 ? hashes : digests,
                     n_keys, passed->words);
    while (stage-- > 0) {
        uint16_t origins[CHUNK_KEYS];
        size_t n_left = 0;
        FOR_EACH_BIT (i, passed, n_keys) {
            hashes[n_left] = bloom_stage_hash(digests[i], stage);
            origins[n_left++] = (uint16_t)i;
        }
        if (n_left == 0)
            return;
        struct chunk_bits again;
        simd->bloom_test(layer_stage(layer, stage), layer->shape.n_cells, hashes, n_left,
                         again.words);
        struct chunk_bits failed = chunk_not(&again, n_left);
        FOR_EACH_BIT (i, &failed, n_left)
            passed->words[origins[i] / GROUP_KEYS] ^= UINT64_C(1) << origins[i] % GROUP_KEYS;
    }
}

static void query_layer(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                        size_t n_keys, struct chunk_bits *passed)
{
    *passed = (struct chunk_bits){0};
    if (layer->shape.kind == FILTER_BLOOM)
        query_bloom_layer(simd, layer, digests, n_keys, passed);
    else
        simd->cuckoo_test(layer, digests, n_keys, passed->words);
}

/* Newest first, since that layer is the largest and holds the most keys. */
void chunk_query(const struct filter *filter, struct layer_state *const *layers, size_t n_layers,
                 const uint64_t *digests, size_t n_keys, struct chunk_bits *found)
{
    if (n_layers == 0) {
        *found = (struct chunk_bits){0};
        return;
    }
    query_layer(filter->simd, &layers[--n_layers]->layer, digests, n_keys, found);

    uint64_t left[CHUNK_KEYS];
    uint16_t origins[CHUNK_KEYS];
    size_t n_left = 0, n_found_since = n_keys;
    while (n_layers > 0) {
        /* Asking again for a few keys already found costs less than gathering the others. */
        if (n_found_since > n_left / 8) {
            struct chunk_bits missing = chunk_not(found, n_keys);
            n_left = n_found_since = 0;
            FOR_EACH_BIT (i, &missing, n_keys) {
                left[n_left] = digests[i];
                origins[n_left++] = (uint16_t)i;
            }
        }
        if (n_left == 0)
            return;
        struct chunk_bits passed;
        query_layer(filter->simd, &layers[--n_layers]->layer, left, n_left, &passed);
        FOR_EACH_BIT (i, &passed, n_left) {
            chunk_set_bit(found, origins[i]);
            n_found_since++;
        }
    }
}

static void query_all(const struct filter *filter, struct layer_state *const *layers,
                      size_t n_layers, const uint64_t *digests, size_t n_keys, uint8_t *present)
{
    for (size_t at = 0; at < n_keys; at += CHUNK_KEYS) {
        size_t n_chunk = min_u64(n_keys - at, CHUNK_KEYS);
        struct chunk_bits found;
        chunk_query(filter, layers, n_layers, digests + at, n_chunk, &found);
        memcpy(present + at / 8, found.words, bitmap_bytes(n_chunk));
    }
}

void filter_query_layers(const struct filter *filter, const uint64_t *digests, size_t n_keys,
                         uint8_t *present)
{
    query_all(filter, filter->layers, filter->n_layers, digests, n_keys, present);
}

void filter_query(const struct filter *filter, const uint64_t *digests, size_t n_keys,
                  uint8_t *present)
{
    if (filter->spec.window_ms == 0) {
        filter_query_layers(filter, digests, n_keys, present);
        return;
    }
    struct shown shown;
    window_show(filter, filter_now(filter), &shown);
    query_all(filter, shown.layers, shown.n_layers, digests, n_keys, present);
    for (size_t i = 0; shown.everything && i < n_keys; i++)
        bitmap_put(present, i, true);
}
