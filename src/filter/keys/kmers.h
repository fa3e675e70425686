/* kmers.h: from bases to the digests of `kmers:K`, by the rule of kmer.h. Pure functions. */
#pragma once

#include "filter/keys/kmer.h"
#include "filter/keys/records.h"

enum {
    KMERS_RUN_WORDS = 16,
    KMERS_RUN_ROOM = 64 * KMERS_RUN_WORDS + KMER_MAX_SPAN, /* the digests that a run may write */
};

/* Cuts the windows that end in 64 * n_words letters, up to KMERS_RUN_WORDS. Bit i of `starts` says
 * that a record starts at letter i, and bit i of `keyed` gets whether the window that ends there
 * gives a key. Returns how many do. It also reads starts[-1], and the 32 letters before `bases`. */
size_t kmers_cut_run(unsigned span, const char *bases, size_t n_words, const uint64_t *starts,
                     uint64_t *keyed, uint64_t *digests);

/* For windows that are known to give a key. Reads the 32 letters up to each bases[ends[i]]. */
void kmers_digest_at(unsigned span, const char *bases, const uint32_t *ends, size_t n_keys,
                     uint64_t *digests);

size_t kmers_next(struct record_cut *cut, uint64_t *digests, size_t room); /* for records.h */

static inline uint64_t kmers_strand(const char *letters)
{
    return kmer_codes(load_u64(letters)) | kmer_codes(load_u64(letters + 8)) << 16 |
           kmer_codes(load_u64(letters + 16)) << 32 | kmer_codes(load_u64(letters + 24)) << 48;
}
