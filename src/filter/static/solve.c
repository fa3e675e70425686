/* solve.c: Gaussian elimination. The equations form a band, so each meets only a few others. */
#include "filter/static/solve.h"

/* Gives each key a slot whose bits it alone will decide. False if a key contradicts the others. */
static bool eliminate(struct equation *slots, const struct ribbon *ribbon, uint64_t shard,
                      unsigned seed, const uint64_t *digests, size_t n_keys)
{
    uint64_t first_unit = ribbon_first_unit(ribbon, shard);
    for (size_t i = 0; i < n_keys; i++) {
        struct ribbon_row row = ribbon_row_of(ribbon, shard, seed, digests[i]);
        struct equation *slot = slots + (row.unit - first_unit) * RIBBON_UNIT_SLOTS;
        while (row.picks) {
            int n_skipped = __builtin_ctzll(row.picks);
            row.picks >>= n_skipped;
            slot += n_skipped;
            if (!slot->picks)
                *slot = (struct equation){row.picks, row.fingerprint};
            row.picks ^= slot->picks;
            row.fingerprint ^= slot->fingerprint;
        }
        if (row.fingerprint)
            return false;
    }
    return true;
}

/* From the last slot back, flips the bits that make its equation wrong. */
static void substitute(const struct equation *slots, const struct ribbon *ribbon,
                       uint64_t first_unit, uint64_t n_units, char *table)
{
    unsigned n_planes = ribbon_n_planes(ribbon);
    uint64_t windows[RIBBON_MAX_COLUMNS / RIBBON_LANES][RIBBON_WINDOW_UNITS] = {0};
    for (uint64_t unit = n_units; unit-- > 0;) {
        for (unsigned slot = RIBBON_UNIT_SLOTS; slot-- > 0;) {
            struct equation equation = slots[unit * RIBBON_UNIT_SLOTS + slot];
            for (unsigned plane = 0; plane < n_planes; plane++) {
                uint64_t picked = 0;
#pragma GCC unroll 4
                for (unsigned i = 0; i < RIBBON_WINDOW_UNITS; i++)
                    picked ^= windows[plane][i] & ribbon_mask(equation.picks << slot, i);
                windows[plane][0] |=
                    ribbon_errors(picked, equation.fingerprint, plane, RIBBON_LANES) << slot;
            }
        }
        for (unsigned plane = 0; plane < n_planes; plane++) {
            uint64_t *window = windows[plane];
            struct ribbon_place place = ribbon_place_of(ribbon, plane, first_unit + unit);
            memcpy(table + place.at, window, place.n_lanes * sizeof(uint16_t));
            memmove(window + 1, window, (RIBBON_WINDOW_UNITS - 1) * sizeof *window);
            window[0] = 0;
        }
    }
}

bool solve_shard(struct solver *solver, const struct ribbon *ribbon, uint64_t shard,
                 const uint64_t *digests, size_t n_keys, char *table)
{
    uint64_t first_unit = ribbon_first_unit(ribbon, shard);
    uint64_t n_units = ribbon_first_unit(ribbon, shard + 1) - first_unit;
    for (unsigned seed = 1; seed <= UINT8_MAX; seed++) {
        memset(solver->slots, 0, n_units * RIBBON_UNIT_SLOTS * sizeof *solver->slots);
        if (eliminate(solver->slots, ribbon, shard, seed, digests, n_keys)) {
            table[shard] = (char)(n_keys > 0 ? seed : RIBBON_NO_KEYS);
            substitute(solver->slots, ribbon, first_unit, n_units, table);
            return true;
        }
    }
    return false;
}
