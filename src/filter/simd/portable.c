/* portable.c: the loops for any CPU. */
#include "filter/bloom/probe.h"

#define LOOP

static bool is_supported(void)
{
    return true;
}

static inline uint8_t block_lacks(const void *block, uint64_t pattern)
{
    const uint64_t *words = block;
    uint64_t all = 1;
#pragma GCC unroll 8
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
        all &= words[word] >> bloom_bit(pattern, word);
    return (uint8_t)(all ^ 1);
}

static inline uint8_t block_lacking(const void *block, uint64_t pattern)
{
    const uint64_t *words = block;
    uint64_t lacking = 0;
#pragma GCC unroll 8
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
        lacking |= (~words[word] >> bloom_bit(pattern, word) & 1) << word;
    return (uint8_t)lacking;
}

static inline void block_set(void *block, uint64_t pattern)
{
    uint64_t *words = block;
#pragma GCC unroll 8
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
        words[word] |= UINT64_C(1) << bloom_bit(pattern, word);
}

#include "filter/simd/body.h"

const struct simd simd_portable = SIMD_NAMED("portable");
