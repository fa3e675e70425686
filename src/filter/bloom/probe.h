/* probe.h: where a key's Bloom bits lie. C and CUDA both compile this.
 *
 * A table is n_stages runs of n_cells blocks. A block is eight 64-bit words, and a key sets one
 * bit in each word of one block in each stage. */
#pragma once

#include "filter/layer.h"

enum { BLOOM_BLOCK_WORDS = 8, BLOOM_PATTERN_BITS_PER_WORD = 6, BLOOM_MAX_STAGES = 16 };
enum { BLOOM_LARGE_BLOCKS = 1 << 16 }; /* two such tables share at most 1 in 256 neighbours */

/* The sum alone would leave the stages correlated, which doubles the rate. */
HOST_DEVICE uint64_t bloom_stage_hash(uint64_t digest, unsigned stage)
{
    return stage == 0 ? digest : mix64(digest + stage * MIX_GOLDEN);
}

/* A bijection. Keys in one block may share their hash's top bits, so this stirs all 64. */
HOST_DEVICE uint64_t bloom_stir(const struct layer_shape *shape, uint64_t stage_hash)
{
    return (stage_hash ^ stage_hash >> 32) * (MIX_GOLDEN * (shape->salt | 1));
}

/* What chooses the block. A salt gives a key other neighbours, and costs no multiply of its own.
 * A large table keeps the top byte, by which a build sorts its keys to stay in the cache. */
HOST_DEVICE uint64_t bloom_block_hash(const struct layer_shape *shape, uint64_t stage_hash)
{
    uint64_t stirred_bits = shape->n_cells < BLOOM_LARGE_BLOCKS ? UINT64_MAX : UINT64_MAX >> 8;
    return stage_hash ^ (bloom_stir(shape, stage_hash) & (shape->salt ? stirred_bits : 0));
}

/* The block within its stage. */
HOST_DEVICE uint64_t bloom_block(const struct layer_shape *shape, uint64_t stage_hash)
{
    return multiply_high(bloom_block_hash(shape, stage_hash), shape->n_cells);
}

HOST_DEVICE uint64_t bloom_pattern(const struct layer_shape *shape, uint64_t stage_hash)
{
    uint64_t x = bloom_stir(shape, stage_hash);
    return x ^ x >> 29;
}

HOST_DEVICE unsigned bloom_bit(uint64_t pattern, unsigned word)
{
    return (unsigned)(pattern >> BLOOM_PATTERN_BITS_PER_WORD * word) & 63;
}
