/* query.c: lookups through layers. Each is a pass over the keys still undecided, so that
 * the loops prefetch only lines that will be read. */
#include "base/bitmap.h"
#include "filter/chunk.h"
#include "filter/twins.h"
#include "filter/window.h"

static void query_layer(const struct filter *filter, const struct layer *layer,
                        const uint64_t *digests, size_t n_keys, struct chunk_bits *passed)
{
    *passed = (struct chunk_bits){0};
    filter->more->layout->query(filter->more->simd, layer, digests, n_keys, passed);
}

/* Newest first, since that layer is the largest and holds the most keys. */
void chunk_query(const struct filter *filter, struct layer_state *const *layers, size_t n_layers,
                 const uint64_t *digests, size_t n_keys, struct chunk_bits *found)
{
    if (n_layers == 0) {
        *found = (struct chunk_bits){0};
        return;
    }
    query_layer(filter, &layers[--n_layers]->layer, digests, n_keys, found);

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
        query_layer(filter, &layers[--n_layers]->layer, left, n_left, &passed);
        FOR_EACH_BIT (i, &passed, n_left) {
            chunk_set_bit(found, origins[i]);
            n_found_since++;
        }
    }
}

void chunk_query_generation(const struct filter *filter, bool asks_open, const uint64_t *digests,
                            size_t n_keys, struct chunk_bits *found)
{
    struct layer_state *asked[FILTER_MAX_LAYERS], *open = state_open_layer(filter);
    size_t n_asked = 0;
    for (size_t i = filter->n_layers - window_generation_layers(filter); i < filter->n_layers; i++)
        if (asks_open || filter->layers[i] != open)
            asked[n_asked++] = filter->layers[i];
    chunk_query(filter, asked, n_asked, digests, n_keys, found);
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
    if (filter->spec->window_ms == 0 && !filter->more->frozen) {
        filter_query_layers(filter, digests, n_keys, present);
        return;
    }
    struct shown shown;
    window_show(filter, filter_now(filter), &shown);
    query_all(filter, shown.layers, shown.n_layers, digests, n_keys, present);
    for (size_t i = 0; (shown.everything || filter->more->frozen) && i < n_keys; i++)
        bitmap_put(present, i, true);
}

void filter_confirm(const struct filter *filter, const uint64_t *digests, const uint8_t *clues,
                    size_t n_keys, uint8_t *present)
{
    const struct layout *layout = filter->more->layout;
    if (filter->n_layers > 1 || filter->spec->window_ms != 0 || !layout->confirm) {
        filter_query(filter, digests, n_keys, present);
        return;
    }
    for (size_t at = 0; at < n_keys; at += CHUNK_KEYS) {
        size_t n_chunk = min_u64(n_keys - at, CHUNK_KEYS);
        struct chunk_bits found = {0};
        layout->confirm(filter->more->simd, &filter->layers[0]->layer, digests + at, clues + at,
                        n_chunk, &found);
        memcpy(present + at / 8, found.words, bitmap_bytes(n_chunk));
    }
}

uint64_t filter_count(const struct filter *filter, uint64_t digest)
{
    if (filter->more->frozen)
        return FILTER_MAX_COUNT;
    if (filter->more->layout->count)
        return filter->more->layout->count(filter, digest);
    if (filter->spec->window_ms == 0) {
        struct chunk_bits passed;
        passed.words[0] = 0; /* clearing all of it takes as long as the probe */
        for (size_t i = filter->n_layers; i-- > 0 && !passed.words[0];)
            filter->more->layout->query(filter->more->simd, &filter->layers[i]->layer, &digest, 1,
                                        &passed);
        return passed.words[0];
    }
    uint8_t present;
    filter_query(filter, &digest, 1, &present);
    return present;
}
