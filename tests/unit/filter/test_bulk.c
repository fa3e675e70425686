/* test_bulk.c: a parallel build gives the filter that adds would. */
#include <omp.h>

#include "base/random.h"
#include "filter/bloom/probe.h"
#include "filter/bulk.h"
#include "filter/parallel.h"
#include "support.h"

enum { N_KEYS = 400000 };

static int compare_digests(const void *a, const void *b)
{
    return (load_u64(a) > load_u64(b)) - (load_u64(a) < load_u64(b));
}

static struct filter *build(struct filter_spec spec, const uint64_t *digests, size_t n_call_keys,
                            int n_threads)
{
    omp_set_num_threads(n_threads);
    struct filter *filter = make_filter(spec);
    for (size_t at = 0; at < spec.capacity; at += n_call_keys)
        assert_ok(bulk_add(filter, digests + at, min_u64(n_call_keys, spec.capacity - at)));
    assert_int_equal(stats_of(filter).n_keys, spec.capacity);
    assert_fails(bulk_add(filter, digests, 1), STATUS_FULL, "do not fit a capacity");
    return filter;
}

TEST(bloom_bits_are_the_same_in_any_order_on_any_threads)
{
    struct filter_spec spec = {.capacity = N_KEYS, .error_rate = 1e-5};
    struct filter *added = make_filter(spec);
    add_keys(added, 0, N_KEYS, NULL);
    const struct layer *expected = filter_layer(added, 0);
    uint64_t *digests = digests_of(0, N_KEYS);
    for (int n_threads = 1; n_threads <= 4; n_threads++) {
        if (n_threads == 3)
            qsort(digests, N_KEYS, sizeof *digests, compare_digests);
        struct filter *built = build(spec, digests, n_threads % 2 ? 70001 : N_KEYS, n_threads);
        assert_memory_equal(filter_layer(built, 0)->table, expected->table, expected->size_bytes);
        filter_free(built);
    }
    free(digests);
    filter_free(added);
}

TEST(bloom_bits_are_the_same_when_all_keys_fall_in_one_stripe)
{
    enum { N_CROWDED = 40000 };
    struct filter_spec spec = {.capacity = N_KEYS, .error_rate = 1e-3};
    uint64_t *digests = malloc(N_CROWDED * sizeof *digests);
    for (uint64_t stripe = 0; stripe < N_STRIPES; stripe += 21) { /* the first to the last */
        struct filter *added = make_filter(spec), *built = make_filter(spec);
        const struct layer *expected = filter_layer(added, 0);
        for (uint64_t seed = stripe, n_keys = 0; n_keys < N_CROWDED;) {
            digests[n_keys] = random_next(&seed);
            n_keys += bloom_block(&expected->shape, digests[n_keys]) / 8 % N_STRIPES == stripe;
        }
        uint8_t was_new[N_CROWDED / 8];
        assert_ok(filter_add(added, digests, N_CROWDED, ADD_ALWAYS, was_new, &(size_t){0}, NULL));
        assert_ok(bulk_add(built, digests, N_CROWDED));
        assert_memory_equal(filter_layer(built, 0)->table, expected->table, expected->size_bytes);
        filter_free(added);
        filter_free(built);
    }
    free(digests);
}

TEST(a_full_cuckoo_build_holds_one_deletable_copy_of_each_key)
{
    const double rates[] = {0.04, 1.3e-4, 1e-8};
    const size_t sizes[] = {1, 37, 5000, N_KEYS};
    uint64_t *digests = digests_of(0, N_KEYS);
    for (size_t i = 0; i < COUNT_OF(rates) * COUNT_OF(sizes); i++) {
        size_t n_keys = sizes[i % COUNT_OF(sizes)], half = n_keys / 2;
        struct filter_spec spec = {
            .kind = FILTER_CUCKOO, .capacity = n_keys, .error_rate = rates[i / COUNT_OF(sizes)]};
        struct filter *filter = build(spec, digests, 150000, 4);
        assert_int_equal(delete_keys(filter, 0, half, NULL), half);
        assert_int_equal(count_present(filter, half, n_keys - half), n_keys - half);
        assert_int_equal(delete_keys(filter, half, n_keys - half, NULL), n_keys - half);
        assert_int_equal(count_present(filter, 0, n_keys), 0);
        filter_free(filter);
    }
    free(digests);
}

TEST(a_cuckoo_build_that_cannot_place_a_key_says_so)
{
    struct filter *filter = make_filter(
        (struct filter_spec){.kind = FILTER_CUCKOO, .capacity = 100, .error_rate = 1e-3});
    const uint64_t repeats[9] = {0};
    assert_fails(bulk_add(filter, repeats, COUNT_OF(repeats)), STATUS_FULL, "same two");
    filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bloom_bits_are_the_same_in_any_order_on_any_threads),
        cmocka_unit_test(bloom_bits_are_the_same_when_all_keys_fall_in_one_stripe),
        cmocka_unit_test(a_full_cuckoo_build_holds_one_deletable_copy_of_each_key),
        cmocka_unit_test(a_cuckoo_build_that_cannot_place_a_key_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
