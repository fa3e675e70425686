/* test_independence.c: filters of different shapes, with the same keys, err on different ones. */
#include <math.h>

#include "support.h"

enum { N_PROBES = 400000 };

/* Fills `passed`, and returns how many bits that set. */
static size_t probe(const struct filter *filter, const uint64_t *absent, uint8_t *passed)
{
    filter_query(filter, absent, N_PROBES, passed);
    size_t n_passed = bitmap_count(passed, 0, N_PROBES);
    assert_at_most(n_passed, most_hits(filter_spec(filter)->error_rate, N_PROBES));
    return n_passed;
}

static void check_pair(struct filter_spec a, struct filter_spec b, size_t n_keys)
{
    static uint8_t passed[2][N_PROBES / 8];
    static uint64_t absent[N_PROBES];
    for (size_t i = absent[0] ? N_PROBES : 0; i < N_PROBES; i++)
        absent[i] = digest_of(ABSENT_KEYS + i);
    double both_rate = 1;
    for (size_t side = 0; side < 2; side++) {
        struct filter *filter = make_filter(side ? b : a);
        add_keys(filter, 0, n_keys, NULL);
        both_rate *= (double)probe(filter, absent, passed[side]) / N_PROBES;
        filter_free(filter);
    }
    for (size_t i = 0; i < sizeof *passed; i++)
        passed[0][i] &= passed[1][i];
    assert_true(both_rate > 0);
    assert_at_most(bitmap_count(passed[0], 0, N_PROBES), most_hits(both_rate, N_PROBES));
}

#define BLOOM(n, ...) ((struct filter_spec){.capacity = (n), .error_rate = __VA_ARGS__})
#define CUCKOO(n, ...) BLOOM(n, 0.2, .kind = FILTER_CUCKOO, .tag_bits = __VA_ARGS__)

static uint64_t cells_of(struct filter_spec spec)
{
    struct layer layer;
    assert_ok(filter_plan(&spec, &layer));
    return layer.shape.n_cells;
}

static struct filter_spec with_cells(struct filter_spec spec, uint64_t n_cells)
{
    while (cells_of(spec) < n_cells)
        spec.capacity++;
    assert_int_equal(cells_of(spec), n_cells);
    return spec;
}

TEST(bloom_filters_at_two_rates)
{
    check_pair(BLOOM(100000, 0.01), BLOOM(100000, 0.001), 100000);
    check_pair(BLOOM(20000, 0.1), BLOOM(20000, 1e-4), 20000); /* in one stage and in two */
}

TEST(bloom_filters_one_block_apart)
{
    for (uint64_t n_keys = 40; n_keys < 100000; n_keys *= 6) {
        struct filter_spec spec = BLOOM(n_keys, 0.1);
        check_pair(spec, with_cells(spec, cells_of(spec) + 1), n_keys);
    }
    struct filter_spec large = BLOOM(5400000, 0.1); /* keeps the top byte of a digest */
    assert_true(cells_of(large) >= 65536);
    check_pair(large, with_cells(large, cells_of(large) + 1), 4000000);
}

TEST(bloom_filters_in_layers)
{
    check_pair(BLOOM(500, 0.1, .expansion = 2), BLOOM(500, 0.05, .expansion = 2), 15000);
    check_pair(BLOOM(500, 0.1, .expansion = 1), BLOOM(500, 0.05, .expansion = 1), 5000);
    check_pair(BLOOM(9000, 0.2, .window_ms = 9), BLOOM(9000, 0.1, .window_ms = 9), 9000);
}

TEST(cuckoo_filters_of_two_sizes)
{
    struct filter_spec spec = with_cells(CUCKOO(15000, 8), 4096);
    check_pair(spec, with_cells(spec, 4097), 15000);
    check_pair(spec, with_cells(spec, 8192), 15000);
    check_pair(with_cells(CUCKOO(20, 8), 32), with_cells(CUCKOO(20, 8), 64), 60);
}

TEST(cuckoo_filters_with_two_widths_of_tag)
{
    check_pair(CUCKOO(15000, 8), CUCKOO(15000, 16), 15000);
    check_pair(CUCKOO(2000, 8, .expansion = 2), CUCKOO(2000, 16, .expansion = 2), 13000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bloom_filters_at_two_rates),
        cmocka_unit_test(bloom_filters_one_block_apart),
        cmocka_unit_test(bloom_filters_in_layers),
        cmocka_unit_test(cuckoo_filters_of_two_sizes),
        cmocka_unit_test(cuckoo_filters_with_two_widths_of_tag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
