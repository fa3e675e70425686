/* test_clocks.c: windows under random histories of wrong clocks, against an exact model. */
#include "filter/effects.h"
#include "support.h"

enum { WINDOW_MS = 1000000, FORGOTTEN_MS = 1270000, N_KEYS = 256, N_STEPS = 250 };
#define START_MS INT64_C(1800000000000)
#define NEVER (-START_MS)

/* All times are true ones. */
struct world {
    uint64_t seed;
    bool clock_is_always_right;
    int64_t now_ms, error_ms, booted_ms, started_ms;
    struct budget budget;
    struct filter *filter, *snapshot;
    struct buffer log;
    int64_t last_add_ms[N_KEYS];
    int64_t last_promise_ms[N_KEYS], last_right_promise_ms[N_KEYS]; /* adds that start a window */
};

static struct filter_spec window_spec(bool no_renew)
{
    return (struct filter_spec){
        .capacity = 4 * N_KEYS, .error_rate = 1e-9, .window_ms = WINDOW_MS, .no_renew = no_renew};
}

static void show_time(struct world *world)
{
    filter_simulate_time(world->filter, (struct filter_time){world->now_ms + world->error_ms,
                                                             world->now_ms - world->booted_ms});
}

static void start(struct world *world)
{
    world->budget.used_bytes = filter_swap_budget(world->filter, &world->budget);
    world->started_ms = world->now_ms;
    world->booted_ms = world->now_ms - (int64_t)random_below(&world->seed, 10 * WINDOW_MS);
    show_time(world);
}

/* `n_layers` is what the memory limit has room for. */
static struct world *make_world(uint64_t seed, bool no_renew, uint64_t n_layers)
{
    struct world *world = allocate(sizeof *world);
    world->seed = seed;
    world->now_ms = START_MS;
    world->filter = make_filter(window_spec(no_renew));
    world->snapshot = copy_filter(world->filter);
    struct filter_stats stats = stats_of(world->filter);
    world->budget.name = "the limit";
    world->budget.limit_bytes = stats.host_bytes + (n_layers - 1) * (stats.table_bytes + 256);
    for (size_t key = 0; key < N_KEYS; key++)
        world->last_add_ms[key] = world->last_promise_ms[key] = world->last_right_promise_ms[key] =
            NEVER;
    start(world);
    return world;
}

static void free_world(struct world *world)
{
    filter_free(world->filter);
    assert_int_equal(world->budget.used_bytes, 0);
    filter_free(world->snapshot);
    buffer_free(&world->log);
    free(world);
}

static void take_snapshot(struct world *world)
{
    filter_free(world->snapshot);
    world->snapshot = copy_filter(world->filter);
    if (random_below(&world->seed, 2)) /* or else old effects meet a later state */
        world->log.size = 0;
}

static void restart(struct world *world, int64_t downtime_ms, int64_t error_ms)
{
    struct filter *recovered = copy_filter(world->snapshot);
    assert_ok(effects_replay(recovered, buffer_bytes(&world->log)));
    assert_filters_equal(recovered, world->filter);
    filter_free(world->filter);
    world->filter = recovered;
    world->now_ms += downtime_ms;
    world->error_ms = error_ms;
    start(world);
}

/* As a daemon does, which turns only when the filter asks. */
static void run_for(struct world *world, int64_t duration_ms)
{
    int64_t end_ms = world->now_ms + duration_ms;
    for (int64_t due_ms;
         (due_ms = filter_next_turn_ms(world->filter)) <= end_ms - world->booted_ms;) {
        assert_true(due_ms + world->booted_ms >= world->now_ms);
        world->now_ms = due_ms + world->booted_ms;
        show_time(world);
        assert_ok(filter_turn(world->filter, false, &world->log));
        filter_free_retired(world->filter);
    }
    world->now_ms = end_ms;
    show_time(world);
}

static enum status add(struct world *world, uint64_t key)
{
    uint64_t digest = digest_of(key);
    uint8_t was_new;
    size_t n_applied, was_present = count_present(world->filter, key, 1);
    enum status status =
        filter_add(world->filter, &digest, 1, ADD_ALWAYS, &was_new, &n_applied, &world->log);
    if (status != STATUS_OK)
        return status;
    assert_int_equal(was_new, !was_present);
    bool no_renew = filter_spec(world->filter)->no_renew;
    if (was_new || !no_renew || filter_view(world->filter) == VIEW_EVERY_KEY)
        world->last_add_ms[key] = world->now_ms;
    if (was_new || !no_renew) {
        world->last_promise_ms[key] = world->now_ms;
        if (world->error_ms == 0)
            world->last_right_promise_ms[key] = world->now_ms;
    }
    return STATUS_OK;
}

static void check(const struct world *world)
{
    uint64_t *digests = digests_of(0, N_KEYS);
    uint8_t present[N_KEYS / 8], listed[N_KEYS / 8];
    filter_query(world->filter, digests, N_KEYS, present);
    filter_query_layers(world->filter, digests, N_KEYS, listed);
    free(digests);
    enum filter_view view = filter_view(world->filter);
    int64_t now_ms = world->now_ms;
    bool ages_are_known = world->clock_is_always_right || now_ms - world->started_ms > FORGOTTEN_MS;
    for (size_t key = 0; key < N_KEYS; key++) {
        int64_t promised_ms = world->last_promise_ms[key];
        if ((world->error_ms == 0 && now_ms - world->last_right_promise_ms[key] <= WINDOW_MS) ||
            (promised_ms > world->started_ms && now_ms - promised_ms <= WINDOW_MS))
            assert_true(bitmap_get(present, key));
        if (ages_are_known && now_ms - world->last_add_ms[key] > FORGOTTEN_MS)
            assert_false(bitmap_get(present, key));
        if (view == VIEW_ALL_LAYERS)
            assert_int_equal(bitmap_get(present, key), bitmap_get(listed, key));
        if (view == VIEW_FEWER_LAYERS)
            assert_true(bitmap_get(present, key) <= bitmap_get(listed, key));
    }
}

static int64_t random_duration(struct world *world)
{
    const uint64_t scales_ms[] = {10, WINDOW_MS / 50, WINDOW_MS / 8, WINDOW_MS / 3, 2 * WINDOW_MS};
    uint64_t scale = random_below(&world->seed, COUNT_OF(scales_ms));
    return 1 + (int64_t)random_below(&world->seed, scales_ms[scale]);
}

static int64_t random_error(struct world *world)
{
    if (world->clock_is_always_right || random_below(&world->seed, 2))
        return 0;
    int64_t size_ms = random_duration(world) * (random_below(&world->seed, 2) ? 1 : 100);
    return random_below(&world->seed, 2) ? size_ms : -size_ms;
}

static void live_through_a_history(struct world *world, bool adds_must_succeed)
{
    bool runs_briefly = random_below(&world->seed, 2);
    for (int step = 0; step < N_STEPS; step++) {
        uint64_t choice = random_below(&world->seed, 12);
        if (choice < 3) {
            run_for(world, random_duration(world) / (runs_briefly ? 100 : 1));
        } else if (choice < 5) {
            restart(world, random_duration(world), random_error(world));
        } else if (choice == 5) {
            world->error_ms = random_error(world);
            show_time(world);
        } else if (choice == 6) {
            take_snapshot(world);
        } else {
            for (int n = 0; n < 4; n++)
                assert_true(add(world, random_below(&world->seed, N_KEYS)) == STATUS_OK ||
                            !adds_must_succeed);
        }
        check(world);
        assert_at_most(filter_n_layers(world->filter), world->clock_is_always_right ? 10 : 20);
    }
    run_for(world, FORGOTTEN_MS + 1);
    check(world);
    assert_int_equal(filter_n_layers(world->filter), 1);
    assert_int_equal(filter_next_turn_ms(world->filter), INT64_MAX);
}

TEST(no_history_of_wrong_clocks_forgets_a_key_early)
{
    for (uint64_t seed = 0; seed < 120; seed++) {
        bool is_tight = seed % 3 == 0;
        struct world *world = make_world(seed, seed % 2, is_tight ? 1 + seed / 3 % 6 : 1000);
        live_through_a_history(world, !is_tight);
        free_world(world);
    }
}

TEST(with_a_right_clock_downtime_counts_and_five_layers_suffice)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct world *world = make_world(seed, seed % 2, seed % 4 < 2 ? 5 : 1000);
        world->clock_is_always_right = true;
        live_through_a_history(world, true);
        free_world(world);
    }
}

TEST(one_wrong_start_costs_no_false_positives)
{
    for (int64_t sign = -1; sign <= 1; sign += 2) {
        struct world *world = make_world(1, false, 1000);
        for (uint64_t key = 0; key < 100; key++) {
            assert_ok(add(world, key));
            run_for(world, WINDOW_MS / 120);
        }
        restart(world, 1, sign * 30 * WINDOW_MS);
        assert_ok(add(world, 100));
        restart(world, 1, 0);
        assert_int_equal(count_present(world->filter, 0, N_KEYS), 101 - (sign < 0));
        free_world(world);
    }
}

TEST(the_room_of_a_single_hidden_layer_serves_an_add_and_its_keys_can_come_back)
{
    struct world *world = make_world(1, false, 1);
    assert_ok(add(world, 0));
    restart(world, 1, 30 * WINDOW_MS);
    assert_ok(add(world, 1));
    assert_int_equal(count_present(world->filter, 0, N_KEYS), 1);
    restart(world, 1, 0);
    assert_int_equal(count_present(world->filter, 0, N_KEYS), N_KEYS);
    assert_true(stats_of(world->filter).estimated_error_rate == 1);
    restart(world, 2 * WINDOW_MS, 0);
    assert_int_equal(count_present(world->filter, 0, N_KEYS), 1); /* dated far ahead */
    free_world(world);
}

TEST(downtime_counts_again_for_keys_added_after_a_fast_clock_was_corrected)
{
    struct world *world = make_world(1, false, 1000);
    restart(world, 1, 3000 * (int64_t)WINDOW_MS);
    assert_ok(add(world, 0));
    for (uint64_t day = 1; day < N_KEYS; day++) {
        restart(world, 2 * WINDOW_MS, 0);
        assert_ok(add(world, day));
        assert_int_equal(count_present(world->filter, 1, N_KEYS), 1);
        assert_at_most(filter_n_layers(world->filter), 10);
    }
    free_world(world);
}

TEST(keys_from_before_a_slow_clock_was_corrected_get_the_right_date)
{
    struct world *world = make_world(1, false, 1000);
    restart(world, 1, -30 * WINDOW_MS);
    assert_ok(add(world, 0));
    run_for(world, WINDOW_MS / 2);
    world->error_ms = 0;
    show_time(world);
    assert_ok(add(world, 1));
    restart(world, WINDOW_MS / 3, 0);
    assert_int_equal(count_present(world->filter, 0, N_KEYS), 2);
    free_world(world);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_history_of_wrong_clocks_forgets_a_key_early),
        cmocka_unit_test(with_a_right_clock_downtime_counts_and_five_layers_suffice),
        cmocka_unit_test(one_wrong_start_costs_no_false_positives),
        cmocka_unit_test(
            the_room_of_a_single_hidden_layer_serves_an_add_and_its_keys_can_come_back),
        cmocka_unit_test(downtime_counts_again_for_keys_added_after_a_fast_clock_was_corrected),
        cmocka_unit_test(keys_from_before_a_slow_clock_was_corrected_get_the_right_date),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
