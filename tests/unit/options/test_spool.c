/* test_spool.c: dropping repeats within a limit on memory, and visits of a range. */
#include <stdatomic.h>

#include "base/mix.h"
#include "cli/spool.h"
#include "tests/unit/unit.h"

enum { N_DIGESTS = 700000 };

struct totals {
    _Atomic uint64_t n_digests, sum;
};

static void add_up(void *context, const uint64_t *digests, size_t n_digests)
{
    struct totals *totals = context;
    uint64_t sum = 0;
    for (size_t i = 0; i < n_digests; i++)
        sum += mix64(digests[i]);
    totals->n_digests += n_digests;
    totals->sum += sum;
}

/* Small numbers all fall in the first part, whose set then takes several passes. */
TEST(skewed_digests_come_out_once_each)
{
    struct spool *spool;
    struct totals given = {0}, first = {0}, rest = {0};
    assert_ok(spool_new("/tmp/filterd-test-spool", 0.1, &spool));
    for (uint64_t i = 0; i < 2 * (uint64_t)N_DIGESTS; i++) {
        uint64_t digest = i < N_DIGESTS ? i : i * 7 % N_DIGESTS / 2;
        assert_ok(spool_add(spool, &digest, 1));
        add_up(&given, &digest, i < N_DIGESTS);
    }
    uint64_t n_distinct;
    assert_ok(spool_drop_repeats(spool, &n_distinct));
    assert_int_equal(n_distinct, N_DIGESTS);
    assert_ok(spool_visit(spool, (struct digest_range){0, UINT64_C(1) << 57}, add_up, &first));
    assert_ok(
        spool_visit(spool, (struct digest_range){UINT64_C(1) << 56, UINT64_MAX}, add_up, &rest));
    assert_int_equal(first.n_digests, N_DIGESTS);
    assert_int_equal(first.sum, given.sum);
    assert_int_equal(rest.n_digests, 0);
    spool_free(spool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(skewed_digests_come_out_once_each)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
