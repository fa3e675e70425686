/* offsets.h: checks of the n + 1 uint32 that bound n items. They need no alignment.
 *
 * A request may have one for each key, so each loop goes by blocks without a branch, which the
 * compiler makes vector code of. */
#pragma once

#include "base/bytes.h"

enum { OFFSETS_BLOCK = 64 };

static inline uint32_t offset_at(const char *offsets, size_t index)
{
    return load_u32(offsets + index * sizeof(uint32_t));
}

/* The first item that ends before it starts, or `n_items`. */
static inline size_t offsets_find_fall(const char *offsets, size_t n_items)
{
    size_t at = 0;
    for (; at + OFFSETS_BLOCK <= n_items; at += OFFSETS_BLOCK) {
        uint32_t falls = 0;
        for (size_t i = 0; i < OFFSETS_BLOCK; i++)
            falls |= -(uint32_t)(offset_at(offsets, at + i + 1) < offset_at(offsets, at + i));
        if (falls)
            break;
    }
    while (at < n_items && offset_at(offsets, at + 1) >= offset_at(offsets, at))
        at++;
    return at;
}

/* The size of each item if they cut `size_bytes` into equal parts, or else 0. */
static inline size_t offsets_even_width(struct bytes offsets, size_t size_bytes)
{
    size_t n_offsets = offsets.size / sizeof(uint32_t), at = 0;
    if (n_offsets < 2 || offsets.size % sizeof(uint32_t) != 0 || size_bytes > UINT32_MAX ||
        size_bytes % (n_offsets - 1) != 0)
        return 0;
    uint32_t width = (uint32_t)(size_bytes / (n_offsets - 1)), expected = 0, differs = 0;
    for (; at + OFFSETS_BLOCK <= n_offsets && !differs; at += OFFSETS_BLOCK)
#pragma GCC unroll 4
        for (size_t i = 0; i < OFFSETS_BLOCK; i++, expected += width)
            differs |= offset_at(offsets.data, at + i) ^ expected;
    for (; at < n_offsets && !differs; at++, expected += width)
        differs = offset_at(offsets.data, at) ^ expected;
    return differs ? 0 : width;
}
