/* kmer.h: the keys of `kmers:K`. C and CUDA both compile this. Stored filters depend on every bit.
 *
 * A *strand* is 32 bases in a word, two bits each, with the first lowest. Each window of K bases
 * gives one key, the lesser of its code and its reverse complement's, and word_digest() hashes it.
 * A window that holds any other byte gives none. */
#pragma once

#include <stdbool.h>

#include "filter/keys/word_digest.h"

enum { KMER_MAX_SPAN = 32 };

HOST_DEVICE bool kmer_is_base(uint8_t letter)
{
    uint8_t small = letter | 0x20;
    return (small == 'a') | (small == 'c') | (small == 'g') | (small == 't') | (small == 'u');
}

/* A is 0, C is 1, T and U are 2, and G is 3, so a complement is `code ^ 2`. */
HOST_DEVICE uint8_t kmer_base_code(uint8_t letter)
{
    return letter >> 1 & 3;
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

/* The digest of the first `span` bases of `strand`, whatever follows them. `other` is
 * kmer_other_strand(strand), which neighbouring windows can get more cheaply by shifting. */
HOST_DEVICE uint64_t kmer_digest(uint64_t strand, uint64_t other, unsigned span)
{
    unsigned spare_bits = 64 - 2 * span;
    uint64_t forward = strand & UINT64_MAX >> spare_bits, reverse = other >> spare_bits;
    return word_digest(forward < reverse ? forward : reverse);
}
