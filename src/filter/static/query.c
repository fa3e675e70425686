/* query.c: lookups in a static table. Each plane is a pass over the keys that are still in, which
 * leaves a sixteenth of the absent ones. */
#include "filter/chunk.h"
#include "filter/static/static.h"

enum { AHEAD = 32 }; /* keys between the prefetch of a window and its use */

struct candidates {
    struct ribbon_row rows[CHUNK_KEYS];
    uint16_t origins[CHUNK_KEYS];
    size_t n_keys;
};

/* Two units. These need only the vectors that every CPU has. */
typedef uint16_t lanes __attribute__((vector_size(16)));
typedef uint32_t lane_pairs __attribute__((vector_size(16)));
typedef uint64_t units __attribute__((vector_size(16)));

/* The XOR of the units under their ribbon_mask(). Lanes past a unit's own are the next one's. */
static inline uint64_t pick(const char *window, size_t unit_bytes, uint64_t picks)
{
    lanes each = (lanes)(units){picks};
    lane_pairs twice = (lane_pairs)__builtin_shufflevector(each, each, 0, 0, 1, 1, 2, 2, 3, 3);
    units low = {load_u64(window), load_u64(window + unit_bytes)};
    units high = {load_u64(window + 2 * unit_bytes), load_u64(window + 3 * unit_bytes)};
    units sum = (low & (units)__builtin_shufflevector(twice, twice, 0, 0, 1, 1)) ^
                (high & (units)__builtin_shufflevector(twice, twice, 2, 2, 3, 3));
    return sum[0] ^ sum[1];
}

/* The first pass has `digests`, and makes the rows while it waits for memory. */
__attribute__((always_inline)) static inline void test_plane(const struct ribbon *ribbon,
                                                             const char *table, unsigned plane,
                                                             const uint64_t *digests,
                                                             struct candidates *keys)
{
    size_t n_keys = keys->n_keys, n_rows = digests ? 0 : n_keys, n_kept = 0;
    for (size_t next = 0, i = 0; next < n_keys || i < n_rows; next++) {
        if (next < n_keys) {
            struct ribbon_row *row = &keys->rows[digests ? n_rows : next];
            if (digests) {
                uint64_t shard = ribbon_shard(ribbon, digests[next]);
                unsigned seed = (uint8_t)table[shard];
                *row = ribbon_row_of(ribbon, shard, seed, digests[next]);
                keys->origins[n_rows] = (uint16_t)next;
                n_rows += seed != RIBBON_NO_KEYS;
            }
            struct ribbon_place place = ribbon_place_of(ribbon, plane, row->unit);
            __builtin_prefetch(table + place.at, 0, 2);
            __builtin_prefetch(table + place.at + 6 * place.n_lanes + 7, 0, 2);
        }
        if (i < n_rows && (next >= AHEAD || next >= n_keys)) {
            struct ribbon_row row = keys->rows[n_kept] = keys->rows[i];
            keys->origins[n_kept] = keys->origins[i++];
            struct ribbon_place place = ribbon_place_of(ribbon, plane, row.unit);
            uint64_t picked = pick(table + place.at, place.n_lanes * sizeof(uint16_t), row.picks);
            n_kept += !ribbon_errors(picked, row.fingerprint, plane, place.n_lanes);
        }
    }
    keys->n_keys = n_kept;
}

/* The last full plane goes first, since keys that come from a sieve pass the early ones. */
void static_query(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                  size_t n_keys, struct chunk_bits *passed)
{
    (void)simd;
    const struct ribbon ribbon = ribbon_of(&layer->shape);
    unsigned n_full = ribbon.n_columns / RIBBON_LANES;
    struct candidates keys;
    keys.n_keys = n_keys;
    if (n_full > 0)
        test_plane(&ribbon, layer->table, n_full - 1, digests, &keys);
    for (unsigned plane = n_full; plane > 1; plane--)
        test_plane(&ribbon, layer->table, plane - 2, NULL, &keys);
    if (n_full < ribbon_n_planes(&ribbon))
        test_plane(&ribbon, layer->table, n_full, n_full ? NULL : digests, &keys);
    for (size_t i = 0; i < keys.n_keys; i++)
        chunk_set_bit(passed, keys.origins[i]);
}
