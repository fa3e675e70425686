/* test_lookups.c: the one path of lookups, as a caller that waits sees it. */
#include "support.h"

#include "base/mix.h"
#include "engine/lookup/batcher.h"
#include "engine/lookup/lookup_stats.h"
#include "engine/quick.h"
#include "tests/standin/standin.h"

enum { N_KEYS = 10000, MAX_GROUPS = 300 };

static size_t below(uint64_t *seed, size_t limit)
{
    return mix64(++*seed) % limit;
}

TEST(hits_are_the_same_for_any_runs_in_any_order)
{
    for (uint64_t round = 0, seed = 0; round < 500; round++) {
        uint32_t offsets[MAX_GROUPS + 1] = {0}, hits[MAX_GROUPS] = {0};
        struct groups groups = {1 + below(&seed, MAX_GROUPS), (const char *)offsets};
        for (size_t i = 0; i < groups.n_groups; i++)
            offsets[i + 1] = offsets[i] + (below(&seed, 3) ? below(&seed, 1 << round % 8) : 0);
        uint8_t bitmap[MAX_GROUPS * 16 + 8];
        for (size_t i = 0; i < sizeof bitmap; i++)
            bitmap[i] = (uint8_t)below(&seed, 256);

        size_t shift = below(&seed, 64);
        for (size_t first = 0, end = offsets[groups.n_groups]; first < end;) {
            size_t n_keys = 1 + below(&seed, min_u64(end - first, 500));
            size_t at = below(&seed, 2) ? (first += n_keys) - n_keys : (end -= n_keys);
            answers_store((struct answers){bitmap, shift + at, n_keys}, at, LOOKUP_GROUP_HITS,
                          groups, hits);
        }
        for (size_t i = 0; i < groups.n_groups; i++) {
            size_t n_hits = 0;
            for (size_t key = offsets[i]; key < offsets[i + 1]; key++)
                n_hits += bitmap_get(bitmap, shift + key);
            assert_int_equal(hits[i], n_hits);
        }
    }
}

static struct access open_on_card(void)
{
    standin_reset();
    struct access access = open_engine((struct engine_options){.choice = ENGINE_GPU});
    create(&access, "a", FILTER_BLOOM, N_KEYS);
    assert_ok(add_run(&access, "a", 0, N_KEYS, NULL));
    wait_until(count_present(&access, "a", 0, N_KEYS) == N_KEYS &&
               engine_lookup_stats(access.engine)->gpu.keys.sum > 0);
    return access;
}

TEST(callers_that_wait_reuse_one_batcher)
{
    struct access access = open_on_card();
    struct batcher *kept = query_take_batcher(access.engine);
    assert_non_null(kept);
    query_keep_batcher(access.engine, kept);
    for (size_t n_keys = 1; n_keys <= N_KEYS; n_keys *= 10)
        assert_int_equal(count_present(&access, "a", 0, n_keys), n_keys);
    assert_ptr_equal(query_take_batcher(access.engine), kept);
    assert_null(query_take_batcher(access.engine));
    batcher_free(kept);
    close_engine(&access);
}

TEST(a_transaction_or_a_quick_access_does_not_wait_for_the_card)
{
    struct access access = open_on_card();
    struct bytes name = bytes_of("a");
    uint64_t n_cpu_keys = engine_lookup_stats(access.engine)->cpu.keys.sum;
    standin_stall(true);
    assert_true(quick_begin(&access, TRANSACTION_READS, &name, 1, false));
    assert_int_equal(count_present(&access, "a", 0, N_KEYS), N_KEYS);
    quick_end(&access);

    assert_ok(engine_begin(&access, TRANSACTION_WRITES, &name, 1));
    assert_ok(add_run(&access, "a", N_KEYS, 10, NULL));
    assert_int_equal(count_present(&access, "a", 20, N_KEYS), N_KEYS - 10);
    engine_commit(&access);
    standin_stall(false);
    assert_int_equal(engine_lookup_stats(access.engine)->cpu.keys.sum - n_cpu_keys, 2 * N_KEYS);
    close_engine(&access);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hits_are_the_same_for_any_runs_in_any_order),
        cmocka_unit_test(callers_that_wait_reuse_one_batcher),
        cmocka_unit_test(a_transaction_or_a_quick_access_does_not_wait_for_the_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
