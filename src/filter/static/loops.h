/* loops.h: lookups in a static table, as part of simd/body.h. Each plane is a pass over the keys
 * that are still in, which leaves a sixteenth of the absent ones. */
#pragma once

#include "filter/chunk.h"
#include "filter/static/probe.h"

struct static_keys {
    uint64_t units[CHUNK_KEYS], picks[CHUNK_KEYS], fingerprints[CHUNK_KEYS];
    uint16_t origins[CHUNK_KEYS];
    size_t n_keys;
};

LOOP_PART void static_keep(struct static_keys *keys, size_t to, size_t from, uint16_t origin)
{
    keys->units[to] = keys->units[from];
    keys->picks[to] = keys->picks[from];
    keys->fingerprints[to] = keys->fingerprints[from];
    keys->origins[to] = origin;
}

LOOP_PART void static_hash_group(const struct ribbon *ribbon, const char *table,
                                 const uint64_t *digests, size_t first, struct static_keys *keys)
{
    uint64_t shards[GROUP_KEYS], seeds[GROUP_KEYS];
    size_t n_keys = min_u64(keys->n_keys - first, GROUP_KEYS);
    for (size_t i = 0; i < n_keys; i++) {
        shards[i] = ribbon_shard(ribbon, digests[first + i]);
        seeds[i] = (uint8_t)table[shards[i]];
    }
#pragma omp simd
    for (size_t i = 0; i < n_keys; i++) {
        struct ribbon_row row = ribbon_row_of(ribbon, shards[i], seeds[i], digests[first + i]);
        keys->units[first + i] = row.unit;
        keys->picks[first + i] = row.picks;
        keys->fingerprints[first + i] = row.fingerprint;
    }
}

/* The XOR of a window's units under their ribbon_mask(), two at a time. Lanes past a unit's own are
 * the next one's. */
LOOP_PART uint64_t static_pick(const char *table, struct ribbon_place place, uint64_t picks)
{
    typedef uint16_t lanes __attribute__((vector_size(16)));
    typedef uint32_t pairs __attribute__((vector_size(16)));
    typedef uint64_t units __attribute__((vector_size(16)));
    const char *window = table + place.at;
    size_t unit_bytes = place.n_lanes * sizeof(uint16_t);
    lanes each = (lanes)(units){picks};
    pairs twice = (pairs)__builtin_shufflevector(each, each, 0, 0, 1, 1, 2, 2, 3, 3);
    units low = {load_u64(window), load_u64(window + unit_bytes)};
    units high = {load_u64(window + 2 * unit_bytes), load_u64(window + 3 * unit_bytes)};
    units sum = (low & (units)__builtin_shufflevector(twice, twice, 0, 0, 1, 1)) ^
                (high & (units)__builtin_shufflevector(twice, twice, 2, 2, 3, 3));
    return sum[0] ^ sum[1];
}

/* Each round prefetches for one group while it tests the group before. The first pass has
 * `digests`, and hashes them too. */
LOOP_PART void static_pass(struct ribbon ribbon, const char *table, unsigned plane, bool is_full,
                           const uint64_t *digests, struct static_keys *keys)
{
#define PLACE(i)                                                                                   \
    (is_full ? ribbon_full_place(&ribbon, plane, keys->units[i])                                   \
             : ribbon_last_place(&ribbon, keys->units[i]))
    size_t n_keys = keys->n_keys, n_kept = 0;
    for (size_t first = 0, next = 0; first < n_keys;) {
        size_t n_group = next - first, n_next = min_u64(n_keys - next, GROUP_KEYS);
        if (digests)
            static_hash_group(&ribbon, table, digests, next, keys);
        uint64_t picked[GROUP_KEYS];
        for (size_t i = 0; i < max_u64(n_group, n_next); i++) {
            if (i < n_next) {
                struct ribbon_place place = PLACE(next + i);
                prefetch_line(table + place.at);
                prefetch_line(table + place.at + 3 * sizeof(uint16_t) * place.n_lanes + 7);
            }
            if (i < n_group)
                picked[i] = static_pick(table, PLACE(first + i), keys->picks[first + i]);
        }
        uint64_t passed = 0;
#pragma omp simd reduction(| : passed)
        for (size_t i = 0; i < n_group; i++)
            passed |= (uint64_t)!ribbon_errors(picked[i], keys->fingerprints[first + i], plane,
                                               PLACE(first + i).n_lanes)
                      << i;
        for (; passed; passed &= passed - 1, n_kept++) {
            size_t i = first + (size_t)__builtin_ctzll(passed);
            static_keep(keys, n_kept, i, digests ? (uint16_t)i : keys->origins[i]);
        }
        first = next;
        next += n_next;
    }
    keys->n_keys = n_kept;
#undef PLACE
}

/* Takes out the keys that need no more than they have passed, with `n_left` planes untested. */
LOOP_PART void static_finish(const struct ribbon *ribbon, const char *table, const uint8_t *clues,
                             unsigned n_left, struct static_keys *keys, struct chunk_bits *passed)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < keys->n_keys; i++)
        if (n_left > 0 && clues[keys->origins[i]] < n_left)
            static_keep(keys, n_kept++, i, keys->origins[i]);
        else if (table[min_u64(keys->units[i] / RIBBON_SHARD_UNITS, ribbon->n_shards - 1)] !=
                 RIBBON_NO_KEYS)
            chunk_set_bit(passed, keys->origins[i]);
    keys->n_keys = n_kept;
}

/* The last full plane goes first, since keys that come from a sieve pass the early ones. Those that
 * some clue covers come last. */
LOOP_ENTRY void static_test(const struct layer *layer, const uint64_t *digests,
                            const uint8_t *clues, size_t n_keys, struct chunk_bits *passed)
{
    const struct ribbon ribbon = ribbon_of(&layer->shape);
    const char *table = layer->table;
    unsigned n_full = ribbon.n_columns / RIBBON_LANES, n_left = 0;
    for (size_t i = 0; clues && i < n_keys; i++)
        n_left = clues[i] > n_left && clues[i] < n_full ? clues[i] : n_left;
    struct static_keys keys;
    keys.n_keys = n_keys;
    for (unsigned plane = n_full; plane-- > n_left;)
        static_pass(ribbon, table, plane, true, plane + 1 == n_full ? digests : NULL, &keys);
    if (n_full < ribbon_n_planes(&ribbon))
        static_pass(ribbon, table, n_full, false, n_full == 0 ? digests : NULL, &keys);
    for (; n_left > 0; n_left--) {
        static_finish(&ribbon, table, clues, n_left, &keys, passed);
        static_pass(ribbon, table, n_left - 1, true, NULL, &keys);
    }
    static_finish(&ribbon, table, clues, 0, &keys, passed);
}
