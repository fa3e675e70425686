/* tiles.cuh: the runs of one launch, cut into tiles. A block takes one tile at a time. */
#pragma once

#include "kernels/launch.cuh"

struct tiled_runs {
    uint32_t n_tiles;
    uint32_t first_tile[LOOKUP_MAX_RUNS]; /* n_tiles past the last run */
    lookup_run runs[LOOKUP_MAX_RUNS];
};

static inline tiled_runs tile_runs(const lookup_run *runs, unsigned n_runs, unsigned tile_keys)
{
    tiled_runs tiled = {};
    for (unsigned i = 0; i < LOOKUP_MAX_RUNS; i++) {
        tiled.first_tile[i] = tiled.n_tiles;
        if (i < n_runs) {
            tiled.runs[i] = runs[i];
            tiled.n_tiles += (uint32_t)(((uint64_t)runs[i].n_keys + tile_keys - 1) / tile_keys);
        }
    }
    return tiled;
}

static __device__ unsigned run_of_tile(const tiled_runs &tiled, unsigned tile)
{
    unsigned index = 0;
    for (unsigned step = LOOKUP_MAX_RUNS / 2; step > 0; step /= 2)
        index += tiled.first_tile[index + step] <= tile ? step : 0;
    return index;
}
