/* test_chance.c: the default least number of hits, against the binomial's terms summed from 0. */
#include <math.h>

#include "../unit.h"
#include "cli/screen/chance.h"

static long double tail_from(uint64_t n_hits, uint64_t n_keys, long double rate)
{
    long double term = powl(1 - rate, n_keys), below = 0;
    for (uint64_t i = 0; i < n_hits && i <= n_keys; i++) {
        below += term;
        term *= (long double)(n_keys - i) / (i + 1) * rate / (1 - rate);
    }
    return 1 - below;
}

TEST(it_is_the_least_that_is_rare_enough)
{
    uint64_t seed = 1;
    for (unsigned round = 0; round < 2000; round++) {
        uint64_t n_keys = random_below(&seed, UINT64_C(2) << random_below(&seed, 26));
        double rate = 0.9 * pow(10, -(double)random_below(&seed, 1200) / 100);
        if ((double)n_keys * rate > 250)
            continue;
        uint64_t n_hits = chance_min_hits(n_keys, rate, 1e-6);
        assert_true(tail_from(n_hits, n_keys, rate) < 1.0001e-6);
        assert_true(tail_from(n_hits - 1, n_keys, rate) > 0.9999e-6);
    }
}

TEST(ties_and_extremes)
{
    assert_int_equal(chance_min_hits(0, 1e-3, 1e-6), 1);
    assert_int_equal(chance_min_hits(1, 1e-6, 1e-6), 1);
    assert_int_equal(chance_min_hits(1, 1e-3, 1e-6), 2);
    assert_int_equal(chance_min_hits(120, 1, 1e-6), 121);
    /* The mean, and 4.75 standard deviations. */
    assert_in_range(chance_min_hits(1000000000, 0.5, 1e-6), 500075100, 500075200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_the_least_that_is_rare_enough),
        cmocka_unit_test(ties_and_extremes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
