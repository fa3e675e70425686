/* test_sieve.c: a sieve passes all that its layer does, and the predicted share of the rest. */
#include "filter/bloom/probe.h"
#include "filter/cuckoo/table.h"
#include "filter/effects.h"
#include "filter/sieve.h"
#include "support.h"

enum { N_KEYS = 20011, N_PROBES = 200000 };

struct card {
    struct sieve sieve;
    char *lines;
};

static bool passes(const struct layer *layer, const struct card *card, uint64_t digest)
{
    if (layer->shape.kind == FILTER_CUCKOO) {
        struct cuckoo_place place = cuckoo_place_of(&layer->shape, digest);
        return cuckoo_slots_holding(card->lines, 8, place.buckets[0], place.tag & 255) ||
               cuckoo_slots_holding(card->lines, 8, place.buckets[1], place.tag & 255);
    }
    const char *block =
        card->lines + bloom_block(&layer->shape, digest) / card->sieve.fold * LINE_BYTES;
    for (unsigned word = 0; word < BLOOM_BLOCK_WORDS; word++)
        if (!(load_u64(block + 8 * word) >> bloom_bit(bloom_pattern(&layer->shape, digest), word) &
              1))
            return false;
    return true;
}

static void patch(void *context, const struct layer *layer, uint64_t first_line, uint64_t n_lines)
{
    struct card *card = context;
    for (uint64_t line = first_line, fed; line < first_line + n_lines; line++)
        if (sieve_line_fed_by(&card->sieve, line, &fed))
            sieve_derive(layer, &card->sieve, fed, 1, card->lines + fed * LINE_BYTES);
}

static void check_sieve(enum filter_kind kind, double rate, uint64_t fold)
{
    struct filter *filter =
        make_filter((struct filter_spec){.kind = kind, .capacity = N_KEYS, .error_rate = rate});
    const struct layer *layer = filter_layer(filter, 0);
    struct card card = {.sieve = sieve_of(layer, fold)};
    card.lines = allocate(card.sieve.size_bytes);

    struct buffer effects = {0};
    add_keys(filter, 0, N_KEYS, &effects);
    effects_each_line(filter, buffer_bytes(&effects), patch, &card);
    char *whole = allocate(card.sieve.size_bytes);
    sieve_derive(layer, &card.sieve, 0, card.sieve.n_lines, whole);
    assert_memory_equal(whole, card.lines, card.sieve.size_bytes);

    size_t n_passed = 0;
    for (uint64_t key = 0; key < N_KEYS + N_PROBES; key++) {
        bool passed = passes(layer, &card, digest_of(key));
        assert_true(passed || filter_count(filter, digest_of(key)) == 0);
        n_passed += passed && key >= N_KEYS;
    }
    double expected = N_PROBES * sieve_pass_share(layer, &card.sieve, N_KEYS);
    assert_in_range(n_passed, 0.85 * expected, 1.15 * expected);
    free(whole);
    free(card.lines);
    buffer_free(&effects);
    filter_free(filter);
}

TEST(bloom_sieves_of_any_fold)
{
    check_sieve(FILTER_BLOOM, 1e-6, 1);
    check_sieve(FILTER_BLOOM, 1e-3, 2);
    check_sieve(FILTER_BLOOM, 1e-3, 3);
    check_sieve(FILTER_BLOOM, 1e-3, 100000);
}

TEST(cuckoo_sieves_of_any_tag)
{
    check_sieve(FILTER_CUCKOO, 0.04, 1);
    check_sieve(FILTER_CUCKOO, 1e-3, 1);
    check_sieve(FILTER_CUCKOO, 1e-8, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bloom_sieves_of_any_fold),
        cmocka_unit_test(cuckoo_sieves_of_any_tag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
