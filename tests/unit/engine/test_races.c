/* test_races.c: reads, writes, drops and transactions from several threads, on every placement. */
#include "support.h"

#include <sched.h>

#include "engine/lookup/lookup_stats.h"

#ifndef RIG_MANAGED
#define RIG_MANAGED 1 /* on a real card it is opt-in */
#endif

#define A bytes_of("a")
#define B bytes_of("b")

/* Readers go on until the writers are done. */
struct race {
    _Atomic unsigned n_writers;
    _Atomic uint64_t n_acknowledged;
};

#define RUN(access, shared, ...)                                                                   \
    do {                                                                                           \
        role_fn *const roles[] = {__VA_ARGS__};                                                    \
        run_roles((access).engine, shared, roles, COUNT_OF(roles));                                \
    } while (0)

/* ---- A lookup never misses a key that is being moved, or whose add has returned ---- */

enum { N_STEADY = 30000, CHURN_FIRST = 1 << 30, BATCH_KEYS = 500, N_BATCHES = 20 };

static void churn(struct worker *worker)
{
    struct race *race = worker->shared;
    for (uint64_t i = 0; i < 2 * N_BATCHES; i++) {
        check(add_run(&worker->access, "a", CHURN_FIRST + i * BATCH_KEYS, BATCH_KEYS, NULL) ==
              STATUS_OK);
        sched_yield();
        check(delete_run(&worker->access, "a", CHURN_FIRST + i * BATCH_KEYS, BATCH_KEYS) ==
              STATUS_OK);
        check(count_present(&worker->access, "a", CHURN_FIRST + i * BATCH_KEYS, BATCH_KEYS) == 0);
    }
    race->n_writers--;
}

static void append(struct worker *worker)
{
    struct race *race = worker->shared;
    for (int i = 0; i < N_BATCHES; i++) {
        uint64_t first = race->n_acknowledged;
        check(add_run(&worker->access, "a", first, BATCH_KEYS, NULL) == STATUS_OK);
        race->n_acknowledged += BATCH_KEYS;
        check(count_present(&worker->access, "a", first, BATCH_KEYS + 100) == BATCH_KEYS);
    }
    race->n_writers--;
}

static void look_up_acknowledged(struct worker *worker)
{
    struct race *race = worker->shared;
    do {
        uint64_t n_keys = race->n_acknowledged;
        check(count_present(&worker->access, "a", 0, n_keys) == n_keys);
    } while (race->n_writers > 0);
}

static void race_lookups_with_writes(struct engine_options options, enum gpu_placement placement)
{
    for (enum filter_kind kind = FILTER_BLOOM; kind <= FILTER_CUCKOO; kind++) {
        struct access access = open_engine(options);
        /* Nearly full, so that adds move keys; the appends then make it grow. */
        create(&access, "a", kind, N_STEADY + 8 * BATCH_KEYS);
        assert_ok(add_run(&access, "a", 0, N_STEADY / 2, NULL));
        assert_ok(add_run(&access, "a", N_STEADY / 2, N_STEADY / 2, NULL));
        wait_until(info_of(&access, "a").placement == placement);
        struct race race = {kind == FILTER_CUCKOO ? 2 : 1, N_STEADY};
        role_fn *const roles[] = {look_up_acknowledged, look_up_acknowledged, append, churn};
        run_roles(access.engine, &race, roles, 2 + race.n_writers);
        assert_true(info_of(&access, "a").stats.n_layers > 1);
        /* Writes may have left every lookup so far to the CPU. The card must now catch up. */
        const _Atomic uint64_t *n_on_card = &engine_lookup_stats(access.engine)->gpu.keys.sum;
        uint64_t n_before = *n_on_card, n_keys = race.n_acknowledged, n_present;
        wait_until((n_present = count_present(&access, "a", 0, n_keys)) != n_keys ||
                   *n_on_card > n_before || placement == PLACEMENT_CPU);
        assert_int_equal(n_present, n_keys);
        assert_int_equal(*n_on_card > 0, placement != PLACEMENT_CPU);
        close_engine(&access);
    }
}

static struct engine_options on_card(enum gpu_memory memory, uint64_t card_bytes)
{
    return (struct engine_options){.choice = ENGINE_GPU,
                                   .gpu = {.memory = memory, .card_bytes = card_bytes}};
}

TEST(lookups_see_every_acknowledged_write_on_the_cpu)
{
    race_lookups_with_writes((struct engine_options){.choice = ENGINE_CPU}, PLACEMENT_CPU);
}

TEST(lookups_see_every_acknowledged_write_in_a_mirror)
{
    race_lookups_with_writes(on_card(GPU_MEMORY_MIRROR, 0), PLACEMENT_MIRROR);
}

#if RIG_MANAGED
TEST(lookups_see_every_acknowledged_write_in_managed_memory)
{
    race_lookups_with_writes(on_card(GPU_MEMORY_MANAGED, 0), PLACEMENT_MANAGED);
}
#endif

TEST(lookups_see_every_acknowledged_write_in_pinned_memory)
{
    race_lookups_with_writes(on_card(GPU_MEMORY_PINNED, 0), PLACEMENT_PINNED);
}

TEST(lookups_see_every_acknowledged_write_through_a_sieve)
{
    race_lookups_with_writes(on_card(GPU_MEMORY_MIRROR, 128 * KiB), PLACEMENT_SIEVE);
}

/* ---- One key is new to one caller ---- */

enum { N_SHARED_KEYS = 300000, GROUP_KEYS = 50 };

static _Atomic uint8_t times_new[N_SHARED_KEYS];

static void add_shared_keys(struct worker *worker)
{
    for (size_t first = 0, n_keys; first < N_SHARED_KEYS; first += n_keys) {
        uint8_t was_new[MAX_RUN_KEYS / 8];
        n_keys =
            min_u64(1 + random_below(&worker->seed, MAX_RUN_KEYS >> random_below(&worker->seed, 4)),
                    N_SHARED_KEYS - first);
        check(add_run(&worker->access, "a", first, n_keys, was_new) == STATUS_OK);
        for (size_t i = 0; i < n_keys; i++)
            times_new[first + i] += bitmap_get(was_new, i);
        /* Even a key that another caller added must have reached the card. */
        size_t n_last = min_u64(n_keys, 1000);
        check(count_present(&worker->access, "a", first + n_keys - n_last, n_last) == n_last);
    }
}

static void add_shared_groups(struct worker *worker)
{
    struct entry *entry = engine_find(&worker->access, A);
    for (size_t first = 0; first < N_SHARED_KEYS; first += 2 * GROUP_KEYS) {
        uint64_t words[2 * GROUP_KEYS];
        uint32_t offsets[] = {0, GROUP_KEYS, 2 * GROUP_KEYS}, hits[2];
        struct keys keys = run_of(words, first, COUNT_OF(words));
        uint8_t added;
        size_t n_applied;
        check(engine_add_groups(&worker->access, entry, &keys, (struct groups){2, (char *)offsets},
                                0.8, NULL, &added, hits, &n_applied) == STATUS_OK);
        for (size_t i = 0; i < COUNT_OF(words); i++) {
            bool was_added = bitmap_get(&added, i / GROUP_KEYS);
            check(hits[i / GROUP_KEYS] == (was_added ? 0 : GROUP_KEYS));
            times_new[first + i] += was_added;
        }
    }
    entry_release(entry);
}

static void race_to_be_first(role_fn *role, enum filter_kind kind, uint64_t capacity)
{
    struct access access =
        role == add_shared_keys ? open_engine(on_card(GPU_MEMORY_MIRROR, 0)) : open_cpu_engine();
    create(&access, "a", kind, capacity);
    RUN(access, NULL, role, role, role, role);
    for (size_t i = 0; i < N_SHARED_KEYS; i++)
        assert_int_equal(atomic_exchange(&times_new[i], 0), 1);
    if (kind == FILTER_BLOOM)
        assert_int_equal(info_of(&access, "a").stats.n_keys, N_SHARED_KEYS);
    close_engine(&access);
}

TEST(a_key_is_new_to_exactly_one_caller)
{
    race_to_be_first(add_shared_keys, FILTER_BLOOM, 1000000);
    race_to_be_first(add_shared_keys, FILTER_BLOOM, N_SHARED_KEYS / 2);
    race_to_be_first(add_shared_keys, FILTER_CUCKOO, N_SHARED_KEYS);
}

TEST(a_group_is_added_whole_by_exactly_one_caller)
{
    race_to_be_first(add_shared_groups, FILTER_BLOOM, 10000);
}

/* ---- Names that change under lookups and writes ---- */

enum { N_COMMON = 9000, N_ROUNDS = 150 };

static void replace_by_renaming(struct worker *worker)
{
    struct race *race = worker->shared;
    for (int i = 0; i < N_ROUNDS / 4; i++) {
        create(&worker->access, "b", i % 2 ? FILTER_BLOOM : FILTER_CUCKOO, N_COMMON + 100 * i);
        check(add_run(&worker->access, "b", 0, N_COMMON, NULL) == STATUS_OK);
        check(engine_rename(&worker->access, B, A, true) == STATUS_OK);
    }
    race->n_writers--;
}

TEST(lookups_are_right_while_their_filter_is_replaced)
{
    struct access access = open_engine(on_card(GPU_MEMORY_MIRROR, 0));
    struct race race = {1, N_COMMON};
    create(&access, "a", FILTER_BLOOM, N_COMMON);
    assert_ok(add_run(&access, "a", 0, N_COMMON, NULL));
    RUN(access, &race, look_up_acknowledged, look_up_acknowledged, replace_by_renaming);
    close_engine(&access);
}

static void visit_info(void *access, struct bytes name, struct entry *entry)
{
    struct entry_info info;
    entry_info(access, entry, &info, NULL);
    check(name.size == 1 && info.stats.n_layers > 0);
}

static enum status do_something(struct worker *worker, const char *name, const char *other)
{
    struct access *access = &worker->access;
    struct filter_spec spec = spec_of(random_below(&worker->seed, 2), 3000);
    spec.window_ms = spec.kind == FILTER_BLOOM ? 16 * random_below(&worker->seed, 2) : 0;
    uint64_t first = random_below(&worker->seed, 5000);
    bool changed;
    switch (random_below(&worker->seed, 16)) {
    case 0:
        return engine_drop(access, bytes_of(name));
    case 1:
        return engine_rename(access, bytes_of(name), bytes_of(other), true);
    case 2:
        return engine_clear(access, bytes_of(name));
    case 3:
        return engine_expire(access, bytes_of(name), clock_unix_ms() + 2, 0, &changed);
    case 4:
        return merge_one(access, name, other);
    case 5:
        engine_each(access, visit_info, access);
        return STATUS_OK;
    case 6:
        return delete_run(access, name, first, 100);
    case 7:
    case 8:
    case 9:
        return create_if_missing(access, name, &spec);
    case 10:
    case 11:
        check(count_present(access, name, CHURN_FIRST, 500) == 0);
        return STATUS_OK;
    default:
        return add_run(access, name, first, 1000, NULL);
    }
}

static void do_anything(struct worker *worker)
{
    static const char *const names[] = {"a", "b", "c"};
    const struct bytes all[] = {bytes_of("c"), B, A};
    for (int i = 0; i < 4 * N_ROUNDS; i++) {
        bool transacts = random_below(&worker->seed, 8) == 0;
        if (transacts)
            check(engine_begin(&worker->access, TRANSACTION_CATALOG, all, 3) == STATUS_OK);
        for (int step = 0; step < (transacts ? 3 : 1); step++) {
            const char *name = names[random_below(&worker->seed, 3)];
            enum status status = do_something(worker, name, names[random_below(&worker->seed, 3)]);
            check(status == STATUS_OK || status == STATUS_NOT_FOUND ||
                  status == STATUS_WRONG_KIND || status == STATUS_INVALID);
        }
        if (transacts)
            engine_commit(&worker->access);
    }
}

TEST(any_mix_of_calls_leaves_no_memory_behind)
{
    enum gpu_memory last = RIG_MANAGED ? GPU_MEMORY_MANAGED : GPU_MEMORY_MIRROR;
    for (enum gpu_memory memory = GPU_MEMORY_MIRROR; memory <= last; memory++) {
        struct path folder = make_folder();
        struct engine_options options = on_card(memory, 0);
        options.data_dir = folder.text;
        options.fsync = FSYNC_NO;
        options.snapshot_log_bytes = 256 * KiB;
        struct access access = open_engine(options);
        RUN(access, NULL, do_anything, do_anything, do_anything, do_anything);
        close_engine(&access);

        access = open_engine(options);
        assert_ok(engine_flush(&access));
        assert_int_equal(stats_of(&access).used_memory_bytes, 0);
        assert_int_equal(stats_of(&access).n_expiring, 0);
        close_engine(&access);
        remove_folder(&folder);
    }
}

/* ---- Merges ---- */

static void add_one_by_one(struct worker *worker)
{
    struct race *race = worker->shared;
    for (int i = 0; i < 4 * N_ROUNDS; i++) {
        check(add_run(&worker->access, "a", race->n_acknowledged++, 1, NULL) == STATUS_OK);
        sched_yield();
    }
    race->n_writers--;
}

static void merge_b_into_a(struct worker *worker)
{
    do
        check(merge_one(&worker->access, "a", "b") == STATUS_OK);
    while (((struct race *)worker->shared)->n_writers > 0);
}

static void move_a_into_b(struct worker *worker)
{
    do {
        check(engine_begin(&worker->access, TRANSACTION_CATALOG, (struct bytes[]){A, B}, 2) ==
              STATUS_OK);
        check(merge_one(&worker->access, "b", "a") == STATUS_OK);
        check(engine_clear(&worker->access, A) == STATUS_OK);
        engine_commit(&worker->access);
    } while (((struct race *)worker->shared)->n_writers > 0);
}

TEST(no_add_is_lost_to_a_merge_or_to_a_merge_and_clear)
{
    struct access access = open_cpu_engine();
    struct race race = {.n_writers = 2};
    create(&access, "a", FILTER_BLOOM, 20000);
    create(&access, "b", FILTER_BLOOM, 20000);
    RUN(access, &race, add_one_by_one, add_one_by_one, merge_b_into_a, move_a_into_b);
    assert_ok(merge_one(&access, "b", "a"));
    assert_int_equal(count_present(&access, "b", 0, 20000), race.n_acknowledged);
    close_engine(&access);
}

/* ---- Transactions ---- */

/* Keys 0 to 99 are in exactly one of the two filters, and the last in neither. */
static void pass_the_token(struct worker *worker)
{
    struct race *race = worker->shared;
    struct access *access = &worker->access;
    const struct bytes names[] = {A, B, A, A, B};
    for (int i = 0; i < N_ROUNDS / 2; i++) {
        enum transaction_scope scope = i % 4 ? TRANSACTION_WRITES : TRANSACTION_CATALOG;
        check(engine_begin(access, scope, names + worker->index % 2, 4) == STATUS_OK);
        bool in_a = count_present(access, "a", 0, 100) > 0;
        check(add_run(access, "a", 100, 1, NULL) == STATUS_OK);
        check(delete_run(access, in_a ? "a" : "b", 0, 100) == STATUS_OK);
        sched_yield();
        check(add_run(access, in_a ? "b" : "a", 0, 100, NULL) == STATUS_OK);
        check(delete_run(access, "a", 100, 1) == STATUS_OK);
        engine_commit(access);
    }
    race->n_writers--;
}

static void count_tokens(struct worker *worker)
{
    struct access *access = &worker->access;
    do {
        check(count_present(access, "a", 100, 1) == 0);
        check(engine_begin(access, TRANSACTION_READS, (struct bytes[]){B, bytes_of("none"), A},
                           3) == STATUS_OK);
        check(count_present(access, "a", 0, 101) + count_present(access, "b", 0, 101) == 100);
        check(!exists(access, "none"));
        engine_commit(access);
    } while (((struct race *)worker->shared)->n_writers > 0);
}

TEST(nobody_sees_into_a_transaction)
{
    for (enum engine_choice choice = ENGINE_CPU; choice <= ENGINE_GPU; choice++) {
        struct access access = open_engine((struct engine_options){.choice = choice});
        struct race race = {.n_writers = 2};
        create(&access, "a", FILTER_CUCKOO, 1000);
        create(&access, "b", FILTER_CUCKOO, 1000);
        assert_ok(add_run(&access, "a", 0, 100, NULL));
        RUN(access, &race, pass_the_token, pass_the_token, count_tokens, count_tokens);
        close_engine(&access);
    }
}

/* Two write to a filter each, two read a third, and one creates a fourth, all at one time. */
static void meet_inside_a_transaction(struct worker *worker)
{
    _Atomic unsigned *n_inside = worker->shared;
    struct bytes name = bytes_of((const char *[]){"a", "b", "c", "c"}[worker->index]);
    check(engine_begin(&worker->access, worker->index < 2 ? TRANSACTION_WRITES : TRANSACTION_READS,
                       &name, 1) == STATUS_OK);
    ++*n_inside;
    wait_until(*n_inside == 5);
    engine_commit(&worker->access);
}

static void create_meanwhile(struct worker *worker)
{
    _Atomic unsigned *n_inside = worker->shared;
    struct bytes name = bytes_of("d");
    wait_until(*n_inside == 4);
    check(engine_begin(&worker->access, TRANSACTION_WRITES, &name, 1) == STATUS_OK);
    create(&worker->access, "d", FILTER_BLOOM, 10);
    check(add_run(&worker->access, "d", 0, 1, NULL) == STATUS_OK);
    engine_commit(&worker->access);
    ++*n_inside;
}

TEST(transactions_that_do_not_conflict_run_together)
{
    struct access access = open_cpu_engine();
    _Atomic unsigned n_inside = 0;
    create(&access, "a", FILTER_BLOOM, 10);
    create(&access, "b", FILTER_BLOOM, 10);
    create(&access, "c", FILTER_BLOOM, 10);
    role_fn *meet = meet_inside_a_transaction;
    RUN(access, &n_inside, meet, meet, meet, meet, create_meanwhile);
    assert_int_equal(count_present(&access, "d", 0, 2), 1);
    close_engine(&access);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookups_see_every_acknowledged_write_on_the_cpu),
        cmocka_unit_test(lookups_see_every_acknowledged_write_in_a_mirror),
#if RIG_MANAGED
        cmocka_unit_test(lookups_see_every_acknowledged_write_in_managed_memory),
#endif
        cmocka_unit_test(lookups_see_every_acknowledged_write_in_pinned_memory),
        cmocka_unit_test(lookups_see_every_acknowledged_write_through_a_sieve),
        cmocka_unit_test(a_key_is_new_to_exactly_one_caller),
        cmocka_unit_test(a_group_is_added_whole_by_exactly_one_caller),
        cmocka_unit_test(lookups_are_right_while_their_filter_is_replaced),
        cmocka_unit_test(any_mix_of_calls_leaves_no_memory_behind),
        cmocka_unit_test(no_add_is_lost_to_a_merge_or_to_a_merge_and_clear),
        cmocka_unit_test(nobody_sees_into_a_transaction),
        cmocka_unit_test(transactions_that_do_not_conflict_run_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
