/* static.cuh: a thread probes a static table, a plane at a time. Reads that four threads share, as
 * Bloom's do, measured no faster. */
#pragma once

#include "filter/static/probe.h"
#include "kernels/launch.cuh"

/* A lane at a time, since the units of the last plane are not aligned. */
static __device__ uint64_t static_pick_narrow(const uint16_t *lanes, unsigned n_lanes,
                                              uint64_t picks)
{
    uint64_t picked = 0;
#pragma unroll 1
    for (unsigned lane = 0; lane < n_lanes; lane++) {
        uint16_t sum = 0;
#pragma unroll
        for (unsigned i = 0; i < RIBBON_WINDOW_UNITS; i++)
            sum ^= __ldg(lanes + i * n_lanes + lane) & ribbon_mask(picks, i);
        picked |= (uint64_t)sum << RIBBON_UNIT_SLOTS * lane;
    }
    return picked;
}

static __device__ bool static_has(const table_view &view, uint64_t digest, bool wanted)
{
    const char *table = (const char *)view.table;
    const ribbon whole = ribbon_of(&view.shape);
    uint64_t shard = ribbon_shard(&whole, digest);
    unsigned seed = wanted ? __ldg((const uint8_t *)table + shard) : 0;
    if (seed == RIBBON_NO_KEYS)
        return false;
    const ribbon_row row = ribbon_row_of(&whole, shard, seed, digest);
    unsigned n_full = whole.n_columns / RIBBON_LANES;
    auto window = (const uint64_t *)(table + ribbon_plane_at(&whole, 0)) + row.unit;
#pragma unroll 1
    for (unsigned plane = 0; plane < n_full; plane++, window += whole.n_units) {
        uint64_t picked = 0;
#pragma unroll
        for (unsigned i = 0; i < RIBBON_WINDOW_UNITS; i++)
            picked ^= __ldg(window + i) & ribbon_mask(row.picks, i);
        if (ribbon_errors(picked, row.fingerprint, plane, RIBBON_LANES))
            return false;
    }
    const ribbon_place last = ribbon_last_place(&whole, row.unit);
    uint64_t picked =
        static_pick_narrow((const uint16_t *)(table + last.at), last.n_lanes, row.picks);
    return !ribbon_errors(picked, row.fingerprint, n_full, last.n_lanes);
}
