/* solve.h: one shard of a static table from its keys, as part of simd/body.h.
 *
 * This is Gaussian elimination. The equations form a band, so each meets only a few others. */
#pragma once

#include "filter/static/build.h"

enum { STATIC_BATCH_KEYS = 256, STATIC_STEPS = 4 };

/* Equations on their way to a slot. */
struct static_batch {
    uint64_t slots[STATIC_BATCH_KEYS], picks[STATIC_BATCH_KEYS], fingerprints[STATIC_BATCH_KEYS];
};

/* Subtracts the equations in its way from each, which a free slot's zeros stop. The steps are fixed
 * in number, so that no branch is mispredicted and those of many equations overlap. False if one
 * contradicts the others. */
LOOP_PART bool static_reduce(const struct static_equation *slots, struct static_batch *batch,
                             size_t n_keys)
{
    for (size_t i = 0; i < n_keys; i++) {
        const struct static_equation *slot = slots + batch->slots[i];
        uint64_t picks = batch->picks[i], fingerprint = batch->fingerprints[i];
#pragma GCC unroll 8
        for (int step = 0; step < STATIC_STEPS && picks; step++) {
            unsigned n_skipped = (unsigned)__builtin_ctzll(picks);
            slot += n_skipped;
            picks = picks >> n_skipped ^ slot->picks;
            fingerprint ^= slot->fingerprint;
        }
        if (!picks && fingerprint)
            return false;
        batch->slots[i] = (uint64_t)(slot - slots);
        batch->picks[i] = picks;
        batch->fingerprints[i] = fingerprint;
    }
    return true;
}

/* Puts those that stopped at a slot in it, if it is still free. Returns how many are left. */
LOOP_PART size_t static_settle(struct static_equation *slots, struct static_batch *batch,
                               size_t n_keys)
{
    size_t n_left = 0;
    for (size_t i = 0; i < n_keys; i++) {
        uint64_t picks = batch->picks[i], fingerprint = batch->fingerprints[i];
        struct static_equation *slot = slots + batch->slots[i];
        uint64_t settles = -(picks & !slot->picks);
        slot->picks |= picks & settles;
        slot->fingerprint |= fingerprint & settles;
        batch->slots[n_left] = batch->slots[i];
        batch->picks[n_left] = picks;
        batch->fingerprints[n_left] = fingerprint;
        n_left += (picks & ~settles) != 0;
    }
    return n_left;
}

/* Gives each key a slot whose bits it alone will decide. */
LOOP_PART bool static_eliminate(struct ribbon ribbon, const struct static_shard *shard,
                                uint64_t seed)
{
    struct static_batch batch;
    const uint64_t index = shard->index, *digests = shard->digests, *end = digests + shard->n_keys;
    for (size_t n_keys = 0; n_keys > 0 || digests < end;) {
        size_t n_new = min_u64(STATIC_BATCH_KEYS - n_keys, (size_t)(end - digests));
#pragma omp simd
        for (size_t i = 0; i < n_new; i++) {
            struct ribbon_row row = ribbon_row_of(&ribbon, index, seed, digests[i]);
            batch.slots[n_keys + i] = (row.unit - index * RIBBON_SHARD_UNITS) * RIBBON_UNIT_SLOTS;
            batch.picks[n_keys + i] = row.picks;
            batch.fingerprints[n_keys + i] = row.fingerprint;
        }
        digests += n_new;
        if (!static_reduce(shard->slots, &batch, n_keys + n_new))
            return false;
        n_keys = static_settle(shard->slots, &batch, n_keys + n_new);
    }
    return true;
}

/* From the last slot back, sets the bits that its equation needs, in four planes at once. The sums
 * are those of ribbon_errors(). */
LOOP_PART void static_substitute(struct ribbon ribbon, const struct static_shard *shard,
                                 uint64_t n_units, unsigned first_plane)
{
    typedef uint64_t planes __attribute__((vector_size(32)));
    typedef uint16_t lanes __attribute__((vector_size(32)));
    const planes shifts = (planes){0, 1, 2, 3} + first_plane;
    unsigned n_planes = (unsigned)min_u64(ribbon_n_planes(&ribbon) - first_plane, 4);
    planes next[RIBBON_WINDOW_UNITS - 1] = {0};
    for (uint64_t unit = n_units; unit-- > 0;) {
        planes own = {0};
        for (unsigned slot = RIBBON_UNIT_SLOTS; slot-- > 0;) {
            struct static_equation equation = shard->slots[unit * RIBBON_UNIT_SLOTS + slot];
            uint64_t picks = equation.picks << slot;
            lanes sum = (lanes)((equation.fingerprint - (planes){0}) >> shifts) & 1;
#pragma GCC unroll 4
            for (unsigned i = 1; i < RIBBON_WINDOW_UNITS; i++)
                sum ^= (lanes)next[i - 1] & (uint16_t)(picks >> RIBBON_UNIT_SLOTS * i);
            sum ^= (lanes)own & (uint16_t)picks;
            sum ^= sum >> 8;
            sum ^= sum >> 4;
            sum ^= sum >> 2;
            sum ^= sum >> 1;
            own |= ((planes)sum & RIBBON_LOW_BITS) << slot;
        }
        for (unsigned i = 0; i < n_planes; i++) {
            struct ribbon_place place =
                ribbon_place_of(&ribbon, first_plane + i, shard->index * RIBBON_SHARD_UNITS + unit);
            memcpy(shard->table + place.at, &(uint64_t){own[i]}, place.n_lanes * sizeof(uint16_t));
        }
        next[2] = next[1];
        next[1] = next[0];
        next[0] = own;
    }
}

LOOP_ENTRY bool static_solve(const struct ribbon *ribbon, const struct static_shard *shard)
{
    uint64_t n_units =
        ribbon_first_unit(ribbon, shard->index + 1) - ribbon_first_unit(ribbon, shard->index);
    for (unsigned seed = 1; seed <= UINT8_MAX; seed++) {
        memset(shard->slots, 0, n_units * RIBBON_UNIT_SLOTS * sizeof *shard->slots);
        if (!static_eliminate(*ribbon, shard, seed))
            continue;
        shard->table[shard->index] = (char)(shard->n_keys > 0 ? seed : RIBBON_NO_KEYS);
        for (unsigned plane = 0; plane < ribbon_n_planes(ribbon); plane += 4)
            static_substitute(*ribbon, shard, n_units, plane);
        return true;
    }
    return false;
}
