/* uncached.h: copying words that only the card will read. A plain copy would first fetch every line
 * that it overwrites, and the card would then have to take each from this core's cache. */
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/bytes.h"

static inline void copy_words_uncached(uint64_t *to, const char *from, size_t n_words)
{
    size_t i = 0;
#ifdef __SSE2__
    enum { LINE_WORDS = 8, AHEAD_BYTES = 2048 };
    for (; i < n_words && (uintptr_t)(to + i) % (LINE_WORDS * sizeof *to) != 0; i++)
        to[i] = load_u64(from + i * sizeof *to);
    for (; i + LINE_WORDS <= n_words; i += LINE_WORDS) {
        const __m128i_u *line = (const void *)(from + i * sizeof *to);
        __builtin_prefetch((const char *)line + AHEAD_BYTES, 0, 2);
#pragma GCC unroll 4
        for (size_t part = 0; part < 4; part++)
            _mm_stream_si128((__m128i *)(to + i) + part, _mm_loadu_si128(line + part));
    }
    _mm_sfence();
#endif
    memcpy(to + i, from + i * sizeof *to, (n_words - i) * sizeof *to);
}
