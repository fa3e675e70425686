/* avx2.c: the loops with a Bloom block as two 256-bit vectors. */
#include "filter/bloom/probe.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LOOP __attribute__((target("avx2,bmi2")))

static bool is_supported(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

/* bloom_bit() for the four words of one half of a block. */
LOOP static inline __m256i half_mask(uint64_t pattern, int half)
{
    const long long step = BLOOM_PATTERN_BITS_PER_WORD, first = 4 * step * half;
    __m256i shifts = _mm256_setr_epi64x(first, first + step, first + 2 * step, first + 3 * step);
    __m256i bits = _mm256_srlv_epi64(_mm256_set1_epi64x((long long)pattern), shifts);
    return _mm256_sllv_epi64(_mm256_set1_epi64x(1), _mm256_and_si256(bits, _mm256_set1_epi64x(63)));
}

LOOP static inline uint8_t block_lacks(const void *block, uint64_t pattern)
{
    const __m256i *halves = block;
    __m256i clear = _mm256_or_si256(_mm256_andnot_si256(halves[0], half_mask(pattern, 0)),
                                    _mm256_andnot_si256(halves[1], half_mask(pattern, 1)));
    return !_mm256_testz_si256(clear, clear);
}

LOOP static inline uint8_t block_lacking(const void *block, uint64_t pattern)
{
    int words = 0;
    for (int half = 0; half < 2; half++) {
        __m256i found = _mm256_and_si256(((const __m256i *)block)[half], half_mask(pattern, half));
        __m256i clear = _mm256_cmpeq_epi64(found, _mm256_setzero_si256());
        words |= _mm256_movemask_pd(_mm256_castsi256_pd(clear)) << 4 * half;
    }
    return (uint8_t)words;
}

LOOP static inline void block_set(void *block, uint64_t pattern)
{
    __m256i *halves = block;
    halves[0] = _mm256_or_si256(halves[0], half_mask(pattern, 0));
    halves[1] = _mm256_or_si256(halves[1], half_mask(pattern, 1));
}

#include "filter/simd/body.h"

const struct simd simd_avx2 = SIMD_NAMED("AVX2");
#endif
