/* test_stripes.c: striped adds give what plain adds in the same order give. */
#include "support.h"

#include "filter/effects.h"
#include "filter/parallel.h"

enum { N_ADDS = 4 };

static void assert_same(const struct filter *filter, const struct filter *expected)
{
    assert_int_equal(filter_n_layers(filter), filter_n_layers(expected));
    for (size_t i = 0; i < filter_n_layers(filter); i++) {
        const struct layer *layer = filter_layer(filter, i), *other = filter_layer(expected, i);
        assert_int_equal(layer->n_keys, other->n_keys);
        assert_true(memcmp(layer->table, other->table, layer->size_bytes) == 0);
    }
}

static void compare_at_rate(double error_rate, uint64_t seed)
{
    static uint64_t digests[N_ADDS][PARALLEL_MAX_KEYS];
    uint8_t answers[PARALLEL_MAX_KEYS / 8], expected[PARALLEL_MAX_KEYS / 8];
    struct filter_spec spec = {.capacity = 2000, .error_rate = error_rate, .expansion = 400};
    struct filter *plain, *striped, *replayed;
    struct buffer effects[N_ADDS + 1] = {0};
    size_t n_applied,
        n_keys[N_ADDS] = {PARALLEL_MAX_KEYS, 5003, PARALLEL_MAX_KEYS - 1, PARALLEL_MAX_KEYS};
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &plain));
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &striped));
    assert_ok(filter_new(&spec, (struct filter_memory){0}, &replayed));
    /* Repeats within and between the adds. The third has all its keys in the first stripe, and
     * the fourth in the last. */
    for (size_t i = 0; i < N_ADDS; i++)
        for (size_t k = 0; k < PARALLEL_MAX_KEYS; k++)
            digests[i][k] =
                mix64(random_below(&seed, 30000)) >> (i >= 2 ? 16 : 0) ^ (i == 3 ? UINT64_MAX : 0);

    assert_int_equal(bloom_parallel.room(striped), 0);
    assert_ok(filter_add(plain, digests[0], 3000, ADD_ALWAYS, answers, &n_applied, NULL));
    assert_ok(filter_add(striped, digests[0], 3000, ADD_ALWAYS, answers, &n_applied, effects));
    assert_true(bloom_parallel.room(striped) >= N_ADDS * PARALLEL_MAX_KEYS);

    struct striped_add adds[N_ADDS];
    for (size_t i = 0; i < N_ADDS; i++) {
        adds[i] = (struct striped_add){digests[i], .n_keys = n_keys[i]};
        assert_ok(bloom_parallel.begin(&adds[i], striped, &effects[i + 1]));
    }
    for (unsigned stripe = 0; stripe < N_STRIPES; stripe++)
        for (size_t i = 0; i < N_ADDS; i++)
            bloom_parallel.visit(&adds[i], stripe * 5 % N_STRIPES);
    for (size_t i = 0; i < N_ADDS; i++) {
        bloom_parallel.answer(&adds[i], answers);
        bloom_parallel.finish(&adds[i]);
        buffer_free(&adds[i].scratch);
        assert_ok(filter_add(plain, digests[i], n_keys[i], ADD_ALWAYS, expected, &n_applied, NULL));
        assert_memory_equal(answers, expected, bitmap_bytes(n_keys[i]));
    }
    for (size_t i = 0; i < COUNT_OF(effects); i++) {
        assert_ok(effects_replay(replayed, buffer_bytes(&effects[i])));
        buffer_free(&effects[i]);
    }
    assert_same(striped, plain);
    assert_same(replayed, plain);
    filter_free(plain);
    filter_free(striped);
    filter_free(replayed);
}

TEST(interleaved_striped_adds_equal_plain_ones_with_any_number_of_stages)
{
    const double rates[] = {1e-1, 1e-3, 1e-5, 1e-8, 1e-11};
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        compare_at_rate(rates[i], i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(interleaved_striped_adds_equal_plain_ones_with_any_number_of_stages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
