/* test_window.c: windowed filters on a simulated clock. */
#include "base/clock.h"
#include "filter/change.h"
#include "filter/effects.h"
#include "support.h"

enum { WINDOW_MS = 1000000, FORGOTTEN_MS = 1270000, CAPACITY = 4000 };
#define START_MS INT64_C(1800000000000)

static struct filter *make_windowed(double rate, uint32_t expansion)
{
    return make_filter((struct filter_spec){
        .capacity = CAPACITY, .error_rate = rate, .expansion = expansion, .window_ms = WINDOW_MS});
}

static void advance(struct filter *filter, int64_t now_ms)
{
    assert_ok(filter_advance(filter, now_ms, NULL));
    filter_free_retired(filter);
}

/* As an idle daemon does: only when the filter asks. */
static void idle_until(struct filter *filter, int64_t now_ms)
{
    while (filter_next_turn_ms(filter) <= now_ms)
        advance(filter, filter_next_turn_ms(filter));
    filter_simulate_time(filter, (struct filter_time){now_ms, now_ms});
}

static size_t add_at(struct filter *filter, int64_t now_ms, uint64_t first_key, size_t n_keys)
{
    advance(filter, now_ms);
    return add_keys(filter, first_key, n_keys, NULL);
}

TEST(keys_last_the_window_after_their_last_add_across_restarts)
{
    struct filter *filter = make_windowed(1e-9, 0);
    static int64_t added_ms[CAPACITY];
    int64_t now_ms = START_MS;
    uint64_t seed = 1;
    uint64_t *digests = digests_of(0, CAPACITY);
    for (int step = 0; step < 600; step++) {
        now_ms += (int64_t)random_below(&seed, step % 97 ? WINDOW_MS / 15 : 3 * WINDOW_MS);
        idle_until(filter, now_ms);
        uint8_t present[CAPACITY / 8];
        filter_query(filter, digests, CAPACITY, present);
        for (size_t key = 0; key < CAPACITY; key++) {
            int64_t age_ms = now_ms - added_ms[key];
            assert_true(bitmap_get(present, key) ? age_ms < FORGOTTEN_MS : age_ms > WINDOW_MS);
        }
        assert_int_equal(stats_of(filter).n_keys, bitmap_count(present, 0, CAPACITY));

        size_t n_keys = random_below(&seed, step % 23 ? 100 : CAPACITY);
        uint64_t first_key = random_below(&seed, CAPACITY - n_keys);
        assert_int_equal(add_at(filter, now_ms, first_key, n_keys),
                         n_keys - bitmap_count(present, first_key, n_keys));
        for (size_t i = 0; i < n_keys; i++)
            added_ms[first_key + i] = now_ms;
        if (step % 10 == 0) {
            struct filter *restarted = copy_filter(filter);
            filter_free(filter);
            filter = restarted;
            advance(filter, now_ms);
        }
    }
    free(digests);
    filter_free(filter);
}

/* The worst case: the whole capacity, and more if the filter may grow, in every generation. */
TEST(the_rate_holds_under_bursts)
{
    for (uint32_t expansion = 0; expansion <= 2; expansion += 2) {
        struct filter *filter = make_windowed(0.01, expansion);
        size_t n_keys = expansion ? 10 * CAPACITY : CAPACITY;
        for (int64_t step = 0; step < 14; step++) {
            add_at(filter, START_MS + step * 254000, (uint64_t)step * n_keys, n_keys);
            assert_at_most(rate_from_bits(filter), 0.01);
        }
        assert_int_equal(count_present(filter, 10 * n_keys, 4 * n_keys), 4 * n_keys);
        assert_at_most(count_present(filter, ABSENT_KEYS, 300000), 3000);
        filter_free(filter);
    }
}

TEST(steady_traffic_needs_one_layer_a_generation)
{
    struct filter *filter = make_windowed(1e-3, 0);
    for (int64_t step = 0; step < 500; step++) {
        add_at(filter, START_MS + step * WINDOW_MS / 100, (uint64_t)step * CAPACITY / 100,
               CAPACITY / 100);
        assert_at_most(filter_n_layers(filter), 5);
        assert_at_most(stats_of(filter).table_bytes * 8, 40 * CAPACITY);
    }
    filter_free(filter);
}

TEST(a_full_generation_refuses_until_the_next)
{
    struct filter *filter = make_windowed(1e-6, 0);
    advance(filter, START_MS);
    enum status refusal;
    assert_int_equal(add_until_refused(filter, 0, &refusal), CAPACITY);
    assert_fails(refusal, STATUS_FULL, "may not grow");
    assert_int_equal(add_at(filter, START_MS + WINDOW_MS / 3, CAPACITY, 10), 10);
    filter_free(filter);
}

TEST(extreme_times_do_not_wrap)
{
    struct filter *filter = make_windowed(1e-6, 0);
    const int64_t times_ms[] = {INT64_MAX, INT64_MIN, 0, INT64_MAX, INT64_MAX, -1};
    for (size_t i = 0; i < COUNT_OF(times_ms); i++) {
        add_at(filter, times_ms[i], i, 1);
        advance(filter, times_ms[i]);
        assert_int_equal(count_present(filter, i, 1), 1);
    }
    filter_free(filter);
}

/* The old generation would forget such a key early. */
TEST(no_key_is_accepted_while_the_next_generation_lacks_memory)
{
    struct filter *filter = make_windowed(1e-6, 0);
    add_at(filter, START_MS, 0, 100);
    struct budget budget = {.name = "the limit"};
    budget.used_bytes = budget.limit_bytes = filter_swap_budget(filter, &budget);
    advance(filter, START_MS + WINDOW_MS / 2);
    enum status refusal;
    assert_int_equal(add_until_refused(filter, 0, &refusal), 0);
    assert_fails(refusal, STATUS_NO_MEMORY, "needed");
    assert_int_equal(count_present(filter, 0, 100), 100);
    budget.limit_bytes = GiB;
    assert_int_equal(add_at(filter, START_MS + WINDOW_MS / 2, 0, 200), 100);
    filter_free(filter);
    assert_int_equal(budget.used_bytes, 0);
}

TEST(the_effects_of_format_version_1_date_and_retire_layers)
{
    struct filter *filter = make_windowed(1e-9, 0);
    for (uint64_t step = 0; step < 3; step++)
        add_at(filter, START_MS + (int64_t)step * WINDOW_MS / 3, 10 * step, 10);
    char effects[2 * EFFECT_HEADER_BYTES + STORED_COUNTS_BYTES] = {EFFECT_RETIRE_BEFORE, 2};
    char *counts = effects + EFFECT_HEADER_BYTES;
    counts[0] = EFFECT_LAYER_COUNTS;
    store_u64(counts + 1, 2);
    store_u32(counts + 9, STORED_COUNTS_BYTES);
    store_u64(counts + EFFECT_HEADER_BYTES, 10);
    store_u64(counts + EFFECT_HEADER_BYTES + 16, START_MS);
    assert_ok(effects_replay(filter, (struct bytes){effects, sizeof effects}));
    assert_int_equal(filter_n_layers(filter), 1);
    idle_until(filter, START_MS + WINDOW_MS);
    assert_int_equal(count_present(filter, 0, 30), 10);
    idle_until(filter, START_MS + FORGOTTEN_MS);
    assert_int_equal(count_present(filter, 0, 30), 0);
    filter_free(filter);
}

TEST(the_window_clock_starts_at_unix_time)
{
    int64_t before_ms = clock_unix_ms(), now_ms = filter_clock_ms();
    assert_in_range(now_ms, before_ms - 1000, clock_unix_ms() + 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_last_the_window_after_their_last_add_across_restarts),
        cmocka_unit_test(the_rate_holds_under_bursts),
        cmocka_unit_test(steady_traffic_needs_one_layer_a_generation),
        cmocka_unit_test(a_full_generation_refuses_until_the_next),
        cmocka_unit_test(extreme_times_do_not_wrap),
        cmocka_unit_test(no_key_is_accepted_while_the_next_generation_lacks_memory),
        cmocka_unit_test(the_effects_of_format_version_1_date_and_retire_layers),
        cmocka_unit_test(the_window_clock_starts_at_unix_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
