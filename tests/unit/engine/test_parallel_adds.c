/* test_parallel_adds.c: parallel adds that all threads join, which on few cores seldom happen by
 * chance. */
#include "support.h"

#include <unistd.h>

#include "engine/locking.h"
#include "engine/write/parallel_add.h"
#include "engine/write/write.h"
#include "filter/groups.h"

enum { N_THREADS = 4, N_ROUNDS = 6, ROUND_KEYS = 12000, ADD_KEYS = 9000 };

static pthread_barrier_t all_joined;
static _Thread_local uint64_t dawdle_seed, commit_start;
static struct store *watched_store;

/* Nobody sets out until all have joined, and all dawdle at times, so that they end in any order. */
static enum status begin_together(struct striped_add *add, struct filter *filter,
                                  struct buffer *effects)
{
    pthread_barrier_wait(&all_joined);
    return bloom_parallel.begin(add, filter, effects);
}

static void answer_slowly(struct striped_add *add, uint8_t *was_new)
{
    usleep(random_below(&dawdle_seed, 3000));
    bloom_parallel.answer(add, was_new);
}

static void finish_watched(struct striped_add *add)
{
    commit_start = watched_store ? store_appended(watched_store) : 0;
    bloom_parallel.finish(add);
}

static struct entry *find_for_parallel_adds(struct access *access,
                                            __typeof__(begin_together) *begin)
{
    static struct parallel_writes slow;
    slow = bloom_parallel;
    slow.begin = begin;
    slow.answer = answer_slowly;
    slow.finish = finish_watched;
    watched_store = access->engine->store;
    access->engine->n_cores = 1;
    struct entry *entry = engine_find(access, bytes_of("a"));
    entry_begin_write(access, entry);
    parallel_add_review(entry, &slow);
    entry_end_write(access, entry);
    return entry;
}

/* Beside an idle adder, since one alone would be left to an edit. */
static bool add_digests(struct access *access, struct entry *entry, const uint64_t *digests,
                        size_t n_keys, uint8_t *was_new)
{
    struct keys keys, none = {0};
    check(keys_from_digests((struct bytes){(const char *)digests, 8 * n_keys}, &keys) == STATUS_OK);
    struct adder adder = {access, entry, &keys, .was_new = was_new};
    struct adder idle = {access, entry, .keys = &none};
    parallel_add(&idle, 0);
    bool added = parallel_add(&adder, 0) == n_keys;
    parallel_add_end(&adder);
    parallel_add_end(&idle);
    return added;
}

/* What each thread was told of each key; a position of 0 says that it did not add the key. */
static struct answer {
    uint64_t log_position, commit_start;
    bool was_new;
} answers[N_THREADS][N_ROUNDS * ROUND_KEYS];

static void add_in_every_round(struct worker *worker)
{
    struct entry *entry = worker->shared;
    dawdle_seed = worker->seed;
    for (size_t round = 0; round < N_ROUNDS; round++) {
        uint64_t digests[ADD_KEYS];
        uint8_t was_new[ADD_KEYS / 8];
        size_t first =
            round * ROUND_KEYS + worker->index * (ROUND_KEYS - ADD_KEYS) / (N_THREADS - 1);
        run_of(digests, first, ADD_KEYS);
        keys_digest_words(digests, ADD_KEYS);
        pthread_barrier_wait(&all_joined); /* or a waiting leader would shut out a late lookup */
        check(add_digests(&worker->access, entry, digests, ADD_KEYS, was_new));
        for (size_t i = 0; i < ADD_KEYS; i++)
            answers[worker->index][first + i] =
                (struct answer){worker->access.log_position, commit_start, bitmap_get(was_new, i)};
        check(count_present(&worker->access, "a", first, ADD_KEYS) == ADD_KEYS);
    }
}

/* Whoever hears "already there" must be waiting for the commit of whoever heard "new". */
static void assert_new_once_and_logged_first(size_t key)
{
    unsigned n_new = 0;
    for (size_t i = 0; i < N_THREADS; i++) {
        n_new += answers[i][key].was_new;
        for (size_t other = 0; answers[i][key].was_new && other < N_THREADS; other++)
            assert_true(answers[other][key].log_position == 0 ||
                        answers[other][key].log_position > answers[i][key].commit_start);
    }
    assert_int_equal(n_new, 1);
}

TEST(parallel_adds_answer_log_and_patch_as_serial_adds_would)
{
    enum { N_KEYS = N_ROUNDS * ROUND_KEYS };
    struct path folder = make_folder();
    struct engine_options options = {.choice = ENGINE_GPU, .data_dir = folder.text};
    struct access access = open_engine(options);
    create(&access, "a", FILTER_BLOOM, 300000);
    wait_until(info_of(&access, "a").placement == PLACEMENT_MIRROR);
    struct entry *entry = find_for_parallel_adds(&access, begin_together);
    role_fn *const add = add_in_every_round;
    pthread_barrier_init(&all_joined, NULL, N_THREADS);
    run_roles(access.engine, entry, (role_fn *[]){add, add, add, add}, N_THREADS);
    pthread_barrier_destroy(&all_joined);
    entry_release(entry);
    for (size_t key = 0; key < N_KEYS; key++)
        assert_new_once_and_logged_first(key);
    close_engine(&access);

    access = open_engine(options);
    assert_int_equal(info_of(&access, "a").stats.n_keys, N_KEYS);
    assert_int_equal(count_present(&access, "a", 0, N_KEYS + 1000), N_KEYS);
    close_engine(&access);
    remove_folder(&folder);
}

TEST(keys_that_may_not_fit_or_whose_filter_was_dropped_are_left_to_an_edit)
{
    static const uint64_t digests[10001];
    struct access access = open_cpu_engine();
    create(&access, "a", FILTER_BLOOM, 300000);
    struct entry *entry = find_for_parallel_adds(&access, bloom_parallel.begin);
    for (uint64_t first = 0; first < 290000; first += 1000) /* too few keys to review the room */
        assert_ok(add_run(&access, "a", first, 1000, NULL));
    assert_false(add_digests(&access, entry, digests, 10001, NULL));
    assert_true(add_digests(&access, entry, digests, 10000, NULL));
    assert_ok(engine_drop(&access, bytes_of("a")));
    assert_false(add_digests(&access, entry, digests, 1, NULL));
    entry_release(entry);
    close_engine(&access);
}

static bool add_one_key(struct access *access, struct entry *entry)
{
    return add_digests(access, entry, &(uint64_t){1}, 1, NULL);
}

static void *lead_as_a_worker(void *entry)
{
    check(add_one_key(&(struct access){.engine = ((struct entry *)entry)->engine}, entry));
    return NULL;
}

static bool has_waiting_writer(struct entry *entry)
{
    return entry->lock.turnstile != 0;
}

TEST(a_loop_waits_for_no_leader_that_may_be_waiting_for_it)
{
    struct access access = open_cpu_engine();
    create(&access, "a", FILTER_BLOOM, 300000);
    struct entry *entry = find_for_parallel_adds(&access, begin_together);
    pthread_t leader;
    pthread_barrier_init(&all_joined, NULL, 1);
    rwlock_read(&entry->lock);
    assert_int_equal(pthread_create(&leader, NULL, lead_as_a_worker, entry), 0);
    wait_until(has_waiting_writer(entry));
    assert_false(
        add_one_key(&(struct access){.engine = access.engine, .gate = &entry->gate}, entry));
    rwlock_end_read(&entry->lock);
    pthread_join(leader, NULL);
    pthread_barrier_destroy(&all_joined);
    entry_release(entry);
    close_engine(&access);
}

/* ---- One add on the crew ---- */

static _Atomic unsigned n_begun;

static enum status begin_or_fail(struct striped_add *add, struct filter *filter,
                                 struct buffer *effects)
{
    return mix64(++n_begun) % 8 == 0 ? STATUS_NO_MEMORY
                                     : bloom_parallel.begin(add, filter, effects);
}

TEST(the_crew_answers_as_one_core_through_growth_and_slices_that_fail)
{
    enum { N_KEYS = 1000003 };
    static uint64_t digests[N_KEYS];
    static uint8_t was_new[2][N_KEYS / 8 + 1];
    uint64_t seed = 1, n_stored[2];
    for (size_t i = 0; i < N_KEYS; i++)
        digests[i] = mix64(random_below(&seed, N_KEYS));
    struct keys keys;
    assert_ok(keys_from_digests((struct bytes){(char *)digests, sizeof digests}, &keys));
    for (unsigned run = 0; run < 2; run++) {
        struct path folder = make_folder();
        struct engine_options options = {.choice = ENGINE_CPU, .data_dir = folder.text};
        struct access access = open_engine(options);
        create(&access, "a", FILTER_BLOOM, 300000);
        struct entry *entry = find_for_parallel_adds(&access, begin_or_fail);
        access.engine->n_cores = run == 0 ? 1 : 6;
        assert_ok(engine_add(&access, entry, &keys, ADD_ALWAYS, was_new[run], &(size_t){0}));
        assert_int_equal(access.log_position, store_appended(access.engine->store));
        assert_int_equal(n_begun > 10, run);
        entry_release(entry);
        close_engine(&access);

        access = open_engine(options);
        n_stored[run] = info_of(&access, "a").stats.n_keys;
        entry = engine_find(&access, bytes_of("a"));
        static uint8_t again[sizeof was_new[0]];
        assert_ok(engine_add(&access, entry, &keys, ADD_ALWAYS, again, &(size_t){0}));
        assert_int_equal(bitmap_count(again, 0, N_KEYS), 0);
        entry_release(entry);
        close_engine(&access);
        remove_folder(&folder);
    }
    assert_memory_equal(was_new[0], was_new[1], sizeof was_new[0]);
    assert_int_equal(n_stored[0], n_stored[1]);
    assert_true(n_stored[0] > 600000);
}

enum { MANY_CORES = 64 };

static enum status begin_within_share(struct striped_add *add, struct filter *filter,
                                      struct buffer *effects)
{
    enum status status = bloom_parallel.begin(add, filter, effects);
    check(add->scratch.capacity <= 32 * MiB / MANY_CORES);
    n_begun++;
    return status;
}

TEST(the_slices_of_many_cores_take_at_most_half_the_memory_that_no_limit_counts)
{
    static uint64_t digests[MANY_CORES * 16384];
    struct access access = open_cpu_engine();
    create(&access, "a", FILTER_BLOOM, 2 * COUNT_OF(digests));
    struct entry *entry = find_for_parallel_adds(&access, begin_within_share);
    access.engine->n_cores = MANY_CORES;
    assert_ok(add_run(&access, "a", 0, PARALLEL_MIN_KEYS, NULL)); /* which plans the slices anew */
    for (size_t i = 0; i < COUNT_OF(digests); i++)
        digests[i] = mix64(i);
    n_begun = 0;
    assert_true(add_digests(&access, entry, digests, COUNT_OF(digests), NULL));
    assert_true(n_begun >= MANY_CORES / 2);
    entry_release(entry);
    close_engine(&access);
}

/* ---- Conditional adds, on more threads than the machine may have cores ---- */

enum { N_GROUPS = 3000, KEYS_A_GROUP = 50, N_GROUPED_KEYS = N_GROUPS * KEYS_A_GROUP };

static uint64_t grouped_words[N_GROUPED_KEYS];
static uint32_t group_offsets[N_GROUPS + 1];
static _Atomic unsigned n_times_added[N_GROUPS];

/* Every thread sends the same groups, and then sends them again as if the reply had been lost. */
static void add_groups_twice(struct worker *worker)
{
    struct keys keys;
    struct groups groups = {N_GROUPS, (const char *)group_offsets};
    uint64_t receipts[N_GROUPS];
    uint32_t hits[N_GROUPS];
    uint8_t added[2][N_GROUPS / 8];
    size_t n_applied;
    check(keys_from_width(8, (struct bytes){(char *)grouped_words, sizeof grouped_words}, &keys) ==
          STATUS_OK);
    for (size_t i = 0; i < N_GROUPS; i++)
        receipts[i] = (uint64_t)worker->index << 32 | i;
    for (size_t pass = 0; pass < 2; pass++)
        check(engine_add_groups(&worker->access, worker->shared, &keys, groups, 0.8, receipts,
                                added[pass], hits, &n_applied) == STATUS_OK);
    check(memcmp(added[0], added[1], sizeof added[0]) == 0);
    for (size_t i = 0; i < N_GROUPS; i++)
        n_times_added[i] += bitmap_get(added[0], i);
    check(count_present(&worker->access, "a", 0, MAX_RUN_KEYS) == MAX_RUN_KEYS);
}

TEST(each_group_is_added_for_one_of_many_writers_and_reaches_the_card_and_the_log)
{
    for (size_t i = 0; i < N_GROUPS; i++) {
        run_of(grouped_words + group_offsets[i], group_offsets[i], KEYS_A_GROUP);
        group_offsets[i + 1] = group_offsets[i] + KEYS_A_GROUP;
    }
    struct path folder = make_folder();
    struct engine_options options = {.choice = ENGINE_GPU, .data_dir = folder.text};
    struct access access = open_engine(options);
    access.engine->n_cores = 8;
    create(&access, "a", FILTER_BLOOM, 300000);
    wait_until(info_of(&access, "a").placement == PLACEMENT_MIRROR);
    struct entry *entry = engine_find(&access, bytes_of("a"));
    role_fn *const add = add_groups_twice;
    run_roles(access.engine, entry, (role_fn *[]){add, add, add}, 3);
    entry_release(entry);
    for (size_t i = 0; i < N_GROUPS; i++)
        assert_int_equal(n_times_added[i], 1);
    close_engine(&access);

    access = open_engine(options);
    assert_int_equal(info_of(&access, "a").stats.n_keys,
                     N_GROUPED_KEYS + N_GROUPS * filter_receipt_keys(EXACT_RATE));
    assert_int_equal(count_present(&access, "a", 0, N_GROUPED_KEYS + 1000), N_GROUPED_KEYS);
    close_engine(&access);
    remove_folder(&folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parallel_adds_answer_log_and_patch_as_serial_adds_would),
        cmocka_unit_test(keys_that_may_not_fit_or_whose_filter_was_dropped_are_left_to_an_edit),
        cmocka_unit_test(a_loop_waits_for_no_leader_that_may_be_waiting_for_it),
        cmocka_unit_test(the_crew_answers_as_one_core_through_growth_and_slices_that_fail),
        cmocka_unit_test(
            the_slices_of_many_cores_take_at_most_half_the_memory_that_no_limit_counts),
        cmocka_unit_test(
            each_group_is_added_for_one_of_many_writers_and_reaches_the_card_and_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
