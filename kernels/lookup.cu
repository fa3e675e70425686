/* lookup.cu: one launch answers runs of keys for any filters.
 *
 * A block takes a tile of one run at a time, a key to a thread. The table's random reads set the
 * pace when keys are on the card, and the bus does when they are read in place. */
#include "filter/keys/word_digest.h"
#include "kernels/layers.cuh"
#include "kernels/tiles.cuh"

static_assert(TILE_KEYS / 8 == LINE_BYTES, "a tile's answers cross the bus as one whole line");

EXHAUSTIVE uint64_t digest_of(job_input input, uint64_t word)
{
    switch (input) {
    case JOB_DIGESTS:
        return word;
    case JOB_WORD_KEYS:
        return word_digest(word);
    case JOB_BASES:
        break;
    }
    return ON_CARD(fault());
}

/* The whole block must call. The list is made in shared memory, and only its lines in use go out.
 */
static __device__ void list_passed(const lookup_run &run, const uint32_t *warps_found, bool passed,
                                   uint64_t digest, passed_list *out)
{
    __shared__ passed_list list;
    unsigned n_passed = 0, rank = 0;
    for (unsigned warp = 0; warp < TILE_KEYS / 32; warp++) {
        if (warp == threadIdx.x / 32)
            rank = n_passed + __popc(warps_found[warp] & ~(WHOLE_WARP << threadIdx.x % 32));
        n_passed += __popc(warps_found[warp]);
    }
    unsigned n_listed = n_passed <= LIST_KEYS ? n_passed : 0;
    if (passed && n_listed > 0) {
        list.notes[rank] = (uint16_t)(threadIdx.x + TILE_KEYS * layers_clue(run, digest));
        list.digests[rank] = digest;
    }
    if (threadIdx.x == 0)
        list.n_keys = (uint16_t)n_passed;
    __syncthreads();
    unsigned line_at = threadIdx.x / 8 * LINE_BYTES, digests_at = offsetof(passed_list, digests);
    if (line_at < digests_at ? line_at <= 2 * n_listed : line_at < digests_at + 8 * n_listed)
        ((uint64_t *)out)[threadIdx.x] = ((const uint64_t *)&list)[threadIdx.x];
}

/* Lists take registers, and spilling those would cost plain lookups an eighth of their rate. */
template <bool MAY_LIST>
static __global__ void __launch_bounds__(TILE_KEYS, BLOCKS_PER_SM)
    lookup_kernel(const __grid_constant__ tiled_runs batch)
{
    /* Two, so that a tile needs only one barrier. */
    __shared__ uint64_t answers[2][TILE_KEYS / 64];
    for (unsigned tile = blockIdx.x, turn = 0; tile < batch.n_tiles; tile += gridDim.x, turn ^= 1) {
        unsigned index = run_of_tile(batch, tile);
        const lookup_run &run = batch.runs[index];
        uint64_t first_key = (uint64_t)(tile - batch.first_tile[index]) * TILE_KEYS;

        uint64_t key = first_key + threadIdx.x;
        bool in_run = key < run.n_keys;
        uint64_t digest = digest_of((job_input)run.input, in_run ? __ldcs(run.words + key) : 0);
        bool has = layers_have(run, digest, in_run);
        if (run.wants_bytes && in_run)
            run.bytes[key] = has;
        unsigned found = __ballot_sync(WHOLE_WARP, has);
        if (threadIdx.x % 32 == 0)
            ((uint32_t *)answers[turn])[threadIdx.x / 32] = found;
        __syncthreads();
        if (!run.wants_bytes && threadIdx.x < TILE_KEYS / 64 &&
            first_key + threadIdx.x * 64 < run.n_keys)
            run.bits[first_key / 64 + threadIdx.x] = answers[turn][threadIdx.x];
        if (MAY_LIST && run.lists)
            list_passed(run, (const uint32_t *)answers[turn], has, digest,
                        run.lists + first_key / TILE_KEYS);
    }
}

extern "C" cudaError_t kernel_lookup(const lookup_run *runs, unsigned n_runs, cudaStream_t stream)
{
    tiled_runs batch = tile_runs(runs, n_runs, TILE_KEYS);
    bool may_list = false;
    for (unsigned i = 0; i < n_runs; i++)
        may_list |= runs[i].lists != nullptr;
    return launch(may_list ? lookup_kernel<true> : lookup_kernel<false>,
                  grid_blocks(batch.n_tiles, 1), TILE_KEYS, stream, batch);
}
