/* kmers.c: sliding a window over bases. A cut's `rest` starts at its next window. */
#include "filter/keys/kmers.h"

#include "filter/keys/kmer.h"

size_t kmers_next(struct record_cut *cut, uint64_t *digests, size_t room)
{
    unsigned span = cut->format.span;
    size_t n_keys = 0, at = 0, n_bases = 0;
    for (uint64_t last = 0; at < cut->rest.size && n_keys < room; at++) {
        uint8_t letter = (uint8_t)cut->rest.data[at];
        last = last >> 2 | (uint64_t)kmer_base_code(letter) << 62;
        n_bases = kmer_is_base(letter) ? n_bases + 1 : 0;
        uint64_t strand = last >> (64 - 2 * span);
        if (n_bases >= span)
            digests[n_keys++] = kmer_digest(strand, kmer_other_strand(strand), span);
    }
    at -= at < cut->rest.size ? min_u64(n_bases, span - 1) : 0;
    cut->rest = (struct bytes){cut->rest.data + at, cut->rest.size - at};
    return n_keys;
}
