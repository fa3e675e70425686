/* prose.c: words are drawn with Zipf's frequencies, and the common ones are short. With the
 * punctuation, that makes about 4.5 bytes a key, as in English. */
#include "bench/prose.h"

#include <math.h>
#include <pthread.h>

#include "base/random.h"

enum { DRAW_BITS = 11, N_DRAWS = 1 << DRAW_BITS, N_WORDS = PROSE_KEYS + 12 };

/* A word with the space before it, or a mark. It is here as often as it is to be drawn. */
static struct word {
    char text[15];
    uint8_t size;
} draws[N_DRAWS];

/* The longest word has 6 letters, which PROSE_MAX_BYTES allows for. */
static void make_draws(void)
{
    for (size_t i = 0; i < N_DRAWS; i++) {
        uint64_t rank = (uint64_t)pow(50000, (double)i / N_DRAWS), seed = rank;
        size_t n_letters = 1 + (size_t)log((double)rank) / 3 + random_below(&seed, 3);
        struct word *word = &draws[i];
        word->text[word->size++] = rank == 2 ? ',' : rank == 3 ? '.' : ' ';
        while (word->text[0] == ' ' && word->size <= n_letters)
            word->text[word->size++] = (char)('a' + random_below(&seed, 26));
    }
}

size_t prose_write(uint64_t number, char *to)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_draws);
    uint64_t seed = mix64(number);
    size_t size = 0;
    for (size_t i = 0; i < N_WORDS; i += 5) {
        uint64_t bits = random_next(&seed);
        for (size_t j = 0; j < 5; j++, bits >>= DRAW_BITS) {
            const struct word *word = &draws[bits % N_DRAWS];
            memcpy(to + size, word, sizeof *word);
            size += word->size;
        }
    }
    return size;
}
