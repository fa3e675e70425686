/* kmers.c: one record is cut as runs that overlap by a window less one base. */
#include "filter/keys/kmers.h"

#include "filter/simd/simd.h"

size_t kmers_cut_run(unsigned span, const char *bases, size_t n_words, const uint64_t *starts,
                     uint64_t *keyed, uint64_t *digests)
{
    return simd_fastest()->cut_kmers(span, bases, n_words, starts, keyed, digests);
}

void kmers_digest_at(unsigned span, const char *bases, const uint32_t *ends, size_t n_keys,
                     uint64_t *digests)
{
    for (size_t i = 0; i < n_keys; i++) {
        uint64_t strand = kmers_strand(bases + ends[i] + 1 - KMER_MAX_SPAN);
        digests[i] = kmer_key(kmer_other_strand(strand), strand, span);
    }
    keys_digest_words(digests, n_keys);
}

/* There must be more than `n_before` set bits. */
static size_t find_bit(const uint64_t *words, size_t n_before)
{
    for (size_t at = 0;; at++)
        for (uint64_t word = words[at]; word; word &= word - 1)
            if (n_before-- == 0)
                return 64 * at + (size_t)__builtin_ctzll(word);
}

/* The cut's `rest` starts at its next window. */
size_t kmers_next(struct record_cut *cut, uint64_t *digests, size_t room)
{
    static const uint64_t no_starts[1 + KMERS_RUN_WORDS];
    struct bytes *rest = &cut->rest;
    size_t n_keys = 0, lead = cut->format.span - 1;
    while (n_keys < room && rest->size > lead) {
        char letters[64 * (1 + KMERS_RUN_WORDS)], *bases = letters + 64;
        uint64_t keyed[KMERS_RUN_WORDS], spare[KMERS_RUN_ROOM];
        size_t n_windows = min_u64(rest->size - lead, sizeof letters - 64);
        size_t n_words = divide_up(n_windows, 64), n_wanted = room - n_keys;
        memset(letters, 0, 64);
        memset(bases + 64 * (n_words - 1), 0, 64);
        memcpy(bases - lead, rest->data, lead + n_windows);

        uint64_t *to = n_wanted >= n_windows + KMER_MAX_SPAN ? digests + n_keys : spare;
        size_t n_cut = kmers_cut_run(cut->format.span, bases, n_words, no_starts + 1, keyed, to);
        if (n_cut > n_wanted)
            n_windows = find_bit(keyed, n_cut = n_wanted);
        if (to == spare)
            memcpy(digests + n_keys, spare, n_cut * sizeof *digests);
        n_keys += n_cut;
        *rest = (struct bytes){rest->data + n_windows, rest->size - n_windows};
    }
    rest->size = rest->size > lead ? rest->size : 0;
    return n_keys;
}
