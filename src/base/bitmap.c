/* bitmap.c: copying and counting runs of bits, a word at a time where they allow it. */
#include "base/bitmap.h"

static void copy_shifted(uint8_t *out, const uint8_t *in, size_t n_bytes, unsigned shift)
{
    size_t i = 0;
    for (; i + 8 <= n_bytes; i += 8)
        store_u64(out + i, load_u64(in + i) >> shift | (uint64_t)in[i + 8] << (64 - shift));
    for (; i < n_bytes; i++)
        out[i] = (uint8_t)(in[i] >> shift | in[i + 1] << (8 - shift));
}

void bitmap_copy(uint8_t *to, size_t to_bit, const uint8_t *from, size_t from_bit, size_t n_bits)
{
    size_t i = 0;
    for (; i < n_bits && (to_bit + i) % 8 != 0; i++)
        bitmap_put(to, to_bit + i, bitmap_get(from, from_bit + i));

    size_t n_bytes = (n_bits - i) / 8;
    unsigned shift = (from_bit + i) % 8;
    uint8_t *out = to + (to_bit + i) / 8;
    const uint8_t *in = from + (from_bit + i) / 8;
    if (shift != 0)
        copy_shifted(out, in, n_bytes, shift);
    else if (n_bytes > 0)
        memcpy(out, in, n_bytes);

    for (i += 8 * n_bytes; i < n_bits; i++)
        bitmap_put(to, to_bit + i, bitmap_get(from, from_bit + i));
}

size_t bitmap_count(const uint8_t *bitmap, size_t first_bit, size_t n_bits)
{
    if (n_bits == 0)
        return 0;
    size_t last_bit = first_bit + n_bits - 1, at = first_bit / 8, end = last_bit / 8 + 1, count = 0;
    /* Count whole bytes, then take off the bits at both ends that are not asked for. */
    unsigned outside =
        (bitmap[at] & ((1U << first_bit % 8) - 1)) << 8 | bitmap[end - 1] >> last_bit % 8 >> 1;
    for (; at + 8 <= end; at += 8)
        count += (size_t)__builtin_popcountll(load_u64(bitmap + at));
    uint64_t tail = 0;
    for (; at < end; at++)
        tail = tail << 8 | bitmap[at];
    return count + (size_t)__builtin_popcountll(tail) - (size_t)__builtin_popcount(outside);
}
