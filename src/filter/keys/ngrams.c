/* ngrams.c: rolling the hashes of words into the digests of their n-grams.
 *
 * Words with hashes h[1..n] make h[1] x^(n-1) + ... + h[n] in the field GF(2^64). Two n-grams
 * differ by the sum, over their distinct words, of the word's hash times a polynomial of degree
 * under n. For n up to 64 one such factor is not 0, so however the words repeat or swap, the two
 * collide only as two random numbers do. Sums modulo 2^64 and rotations both lack that. */
#include "filter/keys/ngrams.h"

#include "filter/keys/words.h"

enum { RUN_WORDS = 512 };

/* x^64 = x^4 + x^3 + x + 1 */
static inline uint64_t times_x(uint64_t value)
{
    return value << 1 ^ ((0 - (value >> 63)) & 0x1B);
}

static inline uint64_t times_x_to(uint64_t value, unsigned power)
{
    uint64_t over = value >> (64 - power);
    over ^= over >> 60 ^ over >> 61 ^ over >> 63;
    return value << 1 << (power - 1) ^ over ^ over << 1 ^ over << 3 ^ over << 4;
}

/* `hashes` follows those of the `span` words before. Replaces the first n_words of all these by the
 * sums that end at each new word. */
static uint64_t roll(uint64_t rolled, uint64_t *hashes, size_t n_words, unsigned span)
{
    uint64_t *sums = hashes - span, steps[RUN_WORDS];
#pragma omp simd
    for (size_t i = 0; i < n_words; i++)
        steps[i] = hashes[i] ^ times_x_to(sums[i], span);
    for (size_t i = 0; i < n_words; i++)
        sums[i] = rolled = times_x(rolled) ^ steps[i];
    return rolled;
}

size_t ngrams_next(struct record_cut *cut, uint64_t *digests, size_t room)
{
    unsigned span = cut->format.span;
    uint64_t window[KEY_MAX_SPAN + RUN_WORDS], *hashes = window + span;
    size_t n_keys = 0, span_bytes = span * sizeof *window;
    if (cut->n_units == 0)
        memset(cut->recent, 0, span_bytes);
    while (n_keys < room && cut->rest.size > 0) {
        size_t n_early = span - 1 - min_u64(cut->n_units, span - 1); /* words that end no key */
        size_t n_words = words_take(
            &cut->rest, hashes, min_u64(RUN_WORDS, min_u64(room - n_keys, RUN_WORDS) + n_early));
        keys_digest_words(hashes, n_words);
        memcpy(window, cut->recent, span_bytes);
        cut->rolled = roll(cut->rolled, hashes, n_words, span);
        memcpy(cut->recent, window + n_words, span_bytes);
        cut->n_units += n_words;
        if (n_words > n_early) {
            memcpy(digests + n_keys, window + n_early, (n_words - n_early) * sizeof *digests);
            n_keys += n_words - n_early;
        } else if (cut->rest.size == 0 && cut->n_units < span && cut->n_units >= RECORD_MIN_WORDS) {
            digests[n_keys++] = cut->rolled;
        }
    }
    keys_digest_words(digests, n_keys);
    return n_keys;
}
