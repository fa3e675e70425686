/* bases.cu: one launch cuts runs of bases into k-mers and looks them up.
 *
 * A block packs a tile into shared memory, and then takes a window to a thread. A key costs the bus
 * little over a byte, so the table's random reads set the pace. */
#include "filter/keys/kmer.h"
#include "kernels/layers.cuh"
#include "kernels/tiles.cuh"

/* Small enough that one slab has a block for every multiprocessor. */
constexpr unsigned TILE_ROWS = 16, TILE_BASES = TILE_ROWS * ROW_BASES, TILE_THREADS = 256;

/* The row before a tile and the tile itself. Each array has a spare word for bits_from(). */
constexpr unsigned PACKED_ROWS = 1 + TILE_ROWS;
struct packed_tile {
    uint64_t codes[2 * PACKED_ROWS + 1];
    uint64_t gaps[PACKED_ROWS + 1]; /* bytes that are no base */
    uint64_t starts[PACKED_ROWS + 1];
};

static __device__ uint64_t bits_from(const uint64_t *words, unsigned bit)
{
    return words[bit / 64] >> bit % 64 | words[bit / 64 + 1] << 1 << (63 - bit % 64);
}

/* The first threads take eight bases each, and the last a word of starts. The row before the tile
 * comes after the others, so that each warp's read is aligned. */
static __device__ void pack(const lookup_run &run, int64_t first_row, unsigned n_rows,
                            packed_tile &tile)
{
    constexpr unsigned N_EIGHTS = PACKED_ROWS * 8, FIRST_FOR_STARTS = TILE_THREADS - 64;
    unsigned eight = (threadIdx.x + 8) % N_EIGHTS;
    if (threadIdx.x < N_EIGHTS && eight / 8 <= n_rows) {
        uint64_t letters = __ldcs(run.words + (first_row - 1) * 8 + eight);
        unsigned gaps = 0;
#pragma unroll
        for (unsigned i = 0; i < 8; i++)
            gaps |= !kmer_is_base((uint8_t)(letters >> 8 * i)) << i;
        ((uint16_t *)tile.codes)[eight] = (uint16_t)kmer_codes(letters);
        ((uint8_t *)tile.gaps)[eight] = (uint8_t)gaps;
    }
    unsigned row = (threadIdx.x - FIRST_FOR_STARTS + 1) % PACKED_ROWS;
    if (threadIdx.x - FIRST_FOR_STARTS < PACKED_ROWS && row <= n_rows)
        tile.starts[row] = __ldcs(run.starts + (first_row - 1) + row);
}

/* The most blocks that leave a thread 48 registers. With fewer it spills, and spills compete with
 * the table's reads. */
static __global__ void __launch_bounds__(TILE_THREADS, BLOCKS_PER_SM + 2)
    bases_kernel(const __grid_constant__ tiled_runs batch)
{
    __shared__ packed_tile packed;
    __shared__ row_bits answers[TILE_ROWS];
    for (unsigned tile = blockIdx.x; tile < batch.n_tiles; tile += gridDim.x) {
        unsigned index = run_of_tile(batch, tile);
        const lookup_run &run = batch.runs[index];
        unsigned first_row = (tile - batch.first_tile[index]) * TILE_ROWS;
        unsigned n_left = run.n_keys / ROW_BASES - first_row;
        unsigned n_rows = n_left < TILE_ROWS ? n_left : TILE_ROWS;
        pack(run, first_row, n_rows, packed);
        __syncthreads();

        for (unsigned end = threadIdx.x; end < n_rows * ROW_BASES; end += TILE_THREADS) {
            unsigned before_warp = ROW_BASES + end / 32 * 32 - 32;
            unsigned keys = kmer_keyed(bits_from(packed.gaps, before_warp),
                                       bits_from(packed.starts, before_warp), run.span);
            uint64_t strand = bits_from(packed.codes, 2 * (ROW_BASES + end + 1 - run.span));
            uint64_t digest = kmer_digest(strand, kmer_other_strand(strand), run.span);
            unsigned hits =
                __ballot_sync(WHOLE_WARP, layers_have(run, digest, keys >> end % 32 & 1));
            if (end % 32 == 0) {
                ((uint32_t *)&answers[end / ROW_BASES].hits)[end / 32 % 2] = hits;
                ((uint32_t *)&answers[end / ROW_BASES].keys)[end / 32 % 2] = keys;
            }
        }
        __syncthreads();
        if (threadIdx.x < 2 * n_rows)
            run.bits[2 * first_row + threadIdx.x] = ((const uint64_t *)answers)[threadIdx.x];
    }
}

extern "C" cudaError_t kernel_lookup_bases(const lookup_run *runs, unsigned n_runs,
                                           cudaStream_t stream)
{
    tiled_runs batch = tile_runs(runs, n_runs, TILE_BASES);
    return launch(bases_kernel, grid_blocks(batch.n_tiles, 1), TILE_THREADS, stream, batch);
}
