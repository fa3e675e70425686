/* probe.h: where a key's Bloom bits lie. C and CUDA both compile this.
 *
 * A table is n_stages runs of n_cells blocks. A block is eight 64-bit words, and a key sets one
 * bit in each word of one block in each stage. */
#pragma once

#include "filter/layer.h"

enum { BLOOM_BLOCK_WORDS = 8, BLOOM_PATTERN_BITS_PER_WORD = 6, BLOOM_MAX_STAGES = 16 };

/* The sum alone would leave the stages correlated, which doubles the rate. */
HOST_DEVICE uint64_t bloom_stage_hash(uint64_t digest, unsigned stage)
{
    return stage == 0 ? digest : mix64(digest + stage * MIX_GOLDEN);
}

/* The block within its stage. */
HOST_DEVICE uint64_t bloom_block(uint64_t stage_hash, uint64_t n_cells)
{
    return multiply_high(stage_hash, n_cells);
}

/* Keys in one block share their hash's top bits, so the pattern stirs all 64 first. */
HOST_DEVICE uint64_t bloom_pattern(uint64_t stage_hash)
{
    uint64_t x = (stage_hash ^ stage_hash >> 32) * MIX_GOLDEN;
    return x ^ x >> 29;
}

HOST_DEVICE unsigned bloom_bit(uint64_t pattern, unsigned word)
{
    return (unsigned)(pattern >> BLOOM_PATTERN_BITS_PER_WORD * word) & 63;
}
