/* layers.cuh: a warp looks digests up in a run's layers, whatever their layout. */
#pragma once

#include "kernels/bloom.cuh"
#include "kernels/cuckoo.cuh"
#include "kernels/exhaustive.cuh"
#include "kernels/static.cuh"

/* For blocks of 512. Left alone, nvcc spends registers on one layout that cost all a block. */
#if __CUDA_ARCH__ >= 800
#define BLOCKS_PER_SM 3
#else
#define BLOCKS_PER_SM 2 /* all that fit */
#endif

/* The whole warp must call, with the same view. A thread whose key is not `wanted` gets false. */
EXHAUSTIVE bool layer_has(const table_view &view, uint64_t digest, bool wanted)
{
    switch ((filter_kind)view.shape.kind) {
    case FILTER_BLOOM:
        return ON_CARD(bloom_has(view, digest, wanted));
    case FILTER_CUCKOO:
        return ON_CARD(cuckoo_has(view, digest, wanted));
    case FILTER_STATIC:
        return ON_CARD(static_has(view, digest, wanted));
    }
    return ON_CARD(fault());
}

static __device__ bool layers_have(const lookup_run &run, uint64_t digest, bool wanted)
{
    bool found = false;
    for (unsigned layer = run.n_views; layer-- > 0;) { /* the newest holds the most keys */
        const table_view view = run.views[layer];
        found |= layer_has(view, digest, wanted && !found);
    }
    return found;
}

/* Of a key that the run's layers passed. */
EXHAUSTIVE unsigned layers_clue(const lookup_run &run, uint64_t digest)
{
    if (run.n_views != 1)
        return CLUE_NONE;
    const table_view view = *run.views;
    switch ((filter_kind)run.views->shape.kind) {
    case FILTER_BLOOM:
        return view.fold == 1 ? view.shape.n_stages : 0;
    case FILTER_CUCKOO:
        return ON_CARD(cuckoo_clue(view, digest));
    case FILTER_STATIC:
        return ON_CARD(ribbon_clue(&view.shape, digest));
    }
    return ON_CARD(fault());
}
