/* kmer.h: the keys of `kmers:K`. C and CUDA both compile this. Stored filters depend on every bit.
 *
 * A *strand* is 32 bases in a word, two bits each, with the first lowest. Each window of K bases
 * gives one key, the lesser of its code and its reverse complement's, and word_digest() hashes it.
 * A window that holds any other byte gives none. */
#pragma once

#include "filter/keys/word_digest.h"

enum { KMER_MAX_SPAN = 32 };

/* 1 for A, C, G, T and U in either case, and else 0. */
HOST_DEVICE uint8_t kmer_is_base(uint8_t letter)
{
    /* A sum, since GCC makes `|` a test of bits, which it cannot vectorise. */
    uint8_t small = letter | 0x20;
    return (uint8_t)((small == 'a') + (small == 'c') + (small == 'g') + ((small | 1) == 'u'));
}

/* The codes of 8 letters, the first lowest. A is 0, C is 1, T and U are 2, and G is 3, so a
 * complement is `code ^ 2`. */
HOST_DEVICE uint64_t kmer_codes(uint64_t letters)
{
    uint64_t codes = letters >> 1 & UINT64_C(0x0303030303030303);
    uint64_t pairs = (codes | codes >> 6) & UINT64_C(0x000F000F000F000F);
    return pairs * UINT64_C(0x0001001001001000) >> 48;
}

/* Of 64 letters, `gaps` has those that are no base, and `starts` those that start a record. Bit i
 * of the result says that the window which ends at letter 32 + i gives a key. */
HOST_DEVICE uint32_t kmer_keyed(uint64_t gaps, uint64_t starts, unsigned span)
{
    uint64_t cut = span > 1 ? gaps << 1 | starts : 0; /* from the letter before */
    for (unsigned reach = 1; reach + 1 < span; reach *= 2)
        cut |= cut << (2 * reach < span ? reach : span - 1 - reach);
    return ~(uint32_t)((gaps | cut) >> 32);
}

/* The reverse complement of all 32 bases. */
HOST_DEVICE uint64_t kmer_other_strand(uint64_t strand)
{
    const uint64_t ones = UINT64_C(0x5555555555555555);
    uint64_t word = strand ^ ones << 1;
#ifdef __CUDA_ARCH__
    word = __brevll(word);
    return (word >> 1 & ones) | (word & ones) << 1;
#else
    const uint64_t pairs = UINT64_C(0x3333333333333333), nibbles = UINT64_C(0x0F0F0F0F0F0F0F0F);
    word = __builtin_bswap64(word);
    word = (word >> 4 & nibbles) | (word & nibbles) << 4;
    return (word >> 2 & pairs) | (word & pairs) << 2;
#endif
}

/* The key of the first `span` bases of `strand`, whatever follows them. `other` is
 * kmer_other_strand(strand), which neighbouring windows can get more cheaply by shifting. Swapped,
 * the two give the key of the last `span` bases. */
HOST_DEVICE uint64_t kmer_key(uint64_t strand, uint64_t other, unsigned span)
{
    unsigned spare_bits = 64 - 2 * span;
    uint64_t forward = strand & UINT64_MAX >> spare_bits, reverse = other >> spare_bits;
    return forward < reverse ? forward : reverse;
}

HOST_DEVICE uint64_t kmer_digest(uint64_t strand, uint64_t other, unsigned span)
{
    return word_digest(kmer_key(strand, other, span));
}
