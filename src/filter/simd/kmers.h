/* kmers.h: the part of body.h that cuts bases into k-mers.
 *
 * The windows that end in one strand lie in it and the one before, so each is a shift of that pair,
 * and its reverse complement a shift of the pair's. None depends on its neighbour. Packing,
 * shifting and hashing are loops of their own, since short chains of instructions overlap better.
 */
#pragma once

#include "filter/keys/kmers.h"

enum { STRAND_BASES = KMER_MAX_SPAN };

struct strand {
    uint64_t codes, other;
};

LOOP_PART uint64_t strand_gaps(const char *letters)
{
    uint8_t is_base[STRAND_BASES];
    for (size_t i = 0; i < STRAND_BASES; i++)
        is_base[i] = kmer_is_base((uint8_t)letters[i]);
    uint64_t all =
        load_u64(is_base) & load_u64(is_base + 8) & load_u64(is_base + 16) & load_u64(is_base + 24);
    return all == UINT64_MAX / 255 ? 0 : zero_bytes(is_base, STRAND_BASES);
}

/* Writes 32 keys: those of the windows that end in `now` from base `first` on, and then rubbish. */
LOOP_PART void strand_keys(struct strand before, struct strand now, unsigned first, unsigned span,
                           uint64_t *keys)
{
    /* A table, since GCC would work these out in 32 bits and widen them each time. */
    static const uint64_t shifts[2 * STRAND_BASES] = {0,  2,  4,  6,  8,  10, 12, 14, 16, 18, 20,
                                                      22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 42,
                                                      44, 46, 48, 50, 52, 54, 56, 58, 60, 62};
#pragma omp simd
    for (size_t i = 0; i < STRAND_BASES; i++) {
        uint64_t gone = shifts[first + i], to_come = gone ^ 62;
        keys[i] = kmer_key(before.other << 2 << gone | now.other >> to_come,
                           before.codes >> 2 >> gone | now.codes << to_come, span);
    }
}

LOOP_ENTRY size_t cut_kmers(unsigned span, const char *bases, size_t n_words,
                            const uint64_t *starts, uint64_t *keyed, uint64_t *digests)
{
    struct strand strands[1 + 2 * KMERS_RUN_WORDS];
    uint32_t ends[1 + 2 * KMERS_RUN_WORDS]; /* of the windows that give keys */
    uint64_t gaps = 0;
    for (size_t i = 0; i <= 2 * n_words; i++) {
        const char *letters = bases - STRAND_BASES + i * STRAND_BASES;
        uint64_t codes = kmers_strand(letters);
        strands[i] = (struct strand){codes, kmer_other_strand(codes)};
        gaps = gaps >> STRAND_BASES | strand_gaps(letters) << STRAND_BASES;
        uint64_t firsts = load_u64((const char *)(starts - 1) + i * sizeof *ends);
        ends[i] = gaps | firsts ? kmer_keyed(gaps, firsts, span) : UINT32_MAX;
    }
    memcpy(keyed, ends + 1, n_words * sizeof *keyed);

    size_t n_keys = 0;
    for (size_t i = 1; i <= 2 * n_words; i++)
        for (uint64_t left = ends[i]; left;) { /* a run of neighbours at a time */
            unsigned first = (unsigned)__builtin_ctzll(left);
            uint64_t past = left + (left & -left);
            strand_keys(strands[i - 1], strands[i], first, span, digests + n_keys);
            n_keys += (unsigned)__builtin_ctzll(past) - first;
            left &= past;
        }
    digest_words((const char *)digests, n_keys, digests);
    return n_keys;
}
