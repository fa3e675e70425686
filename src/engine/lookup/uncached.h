/* uncached.h: copying keys that only the card will read. A plain copy would first fetch every line
 * that it overwrites, and the card would then have to take each from this core's cache. */
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/bytes.h"

static inline void copy_uncached(char *to, const char *from, size_t size)
{
    size_t at = 0;
#ifdef __SSE2__
    enum { CACHE_LINE_BYTES = 64, AHEAD_BYTES = 2048 };
    at = min_u64(size, -(uintptr_t)to % CACHE_LINE_BYTES);
    memcpy(to, from, at);
    for (; at + CACHE_LINE_BYTES <= size; at += CACHE_LINE_BYTES) {
        const __m128i_u *line = (const void *)(from + at);
        __builtin_prefetch((const char *)line + AHEAD_BYTES, 0, 2);
#pragma GCC unroll 4
        for (size_t part = 0; part < 4; part++)
            _mm_stream_si128((__m128i *)(to + at) + part, _mm_loadu_si128(line + part));
    }
    _mm_sfence();
#endif
    memcpy(to + at, from + at, size - at);
}
