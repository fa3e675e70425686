/* avx512.c: the loops with a Bloom block as one 512-bit vector. */
#include "filter/bloom/probe.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LOOP __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,bmi2")))

static bool is_supported(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("bmi2");
}

/* bloom_bit() for all eight words. A rotation reads only the low six bits of its count. */
LOOP static inline __m512i block_mask(uint64_t pattern)
{
    const long long step = BLOOM_PATTERN_BITS_PER_WORD;
    __m512i shifts =
        _mm512_setr_epi64(0, step, 2 * step, 3 * step, 4 * step, 5 * step, 6 * step, 7 * step);
    __m512i bits = _mm512_srlv_epi64(_mm512_set1_epi64((long long)pattern), shifts);
    return _mm512_rolv_epi64(_mm512_set1_epi64(1), bits);
}

LOOP static inline uint8_t block_lacks(const void *block, uint64_t pattern)
{
    return _mm512_testn_epi64_mask(_mm512_load_si512(block), block_mask(pattern));
}

#define block_lacking block_lacks

LOOP static inline void block_set(void *block, uint64_t pattern)
{
    _mm512_store_si512(block, _mm512_or_si512(_mm512_load_si512(block), block_mask(pattern)));
}

#include "filter/simd/body.h"

const struct simd simd_avx512 = SIMD_NAMED("AVX-512");
#endif
