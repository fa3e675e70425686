/* chunk.h: as many keys as are worked on at once, with a bit for each. For src/filter only. */
#pragma once

#include "filter/simd/simd.h"
#include "filter/state.h"

/* Enough that the wait for each pass's first line is a small part of it, and few enough that the
 * scratch arrays stay in the first-level cache. */
enum { CHUNK_KEYS = 1024, CHUNK_WORDS = CHUNK_KEYS / GROUP_KEYS };

/* Only the words that cover the chunk's keys are meaningful. */
struct chunk_bits {
    uint64_t words[CHUNK_WORDS];
};

/* Runs the statement that follows for each set bit `i`, in order. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is a name being declared */
#define FOR_EACH_BIT(i, bits, n_bits)                                                              \
    for (size_t first_ = 0; first_ < (n_bits); first_ += GROUP_KEYS)                               \
        for (uint64_t rest_ = (bits)->words[first_ / GROUP_KEYS], i;                               \
             rest_ && (i = first_ + (size_t)__builtin_ctzll(rest_), true); rest_ &= rest_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void chunk_set_bit(struct chunk_bits *bits, size_t i)
{
    bits->words[i / GROUP_KEYS] |= UINT64_C(1) << i % GROUP_KEYS;
}

static inline struct chunk_bits chunk_not(const struct chunk_bits *bits, size_t n_bits)
{
    struct chunk_bits flipped = {0};
    for (size_t first = 0; first < n_bits; first += GROUP_KEYS)
        flipped.words[first / GROUP_KEYS] =
            ~bits->words[first / GROUP_KEYS] &
            UINT64_MAX >> (GROUP_KEYS - min_u64(n_bits - first, GROUP_KEYS));
    return flipped;
}

/* Which keys are in any of these layers. Sets all of `found`. */
void chunk_query(const struct filter *filter, struct layer_state *const *layers, size_t n_layers,
                 const uint64_t *digests, size_t n_keys, struct chunk_bits *found);

/* The same for the newest generation, with or without the layer that takes adds (twins.h). */
void chunk_query_generation(const struct filter *filter, bool asks_open, const uint64_t *digests,
                            size_t n_keys, struct chunk_bits *found);
