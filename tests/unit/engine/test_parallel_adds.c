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
static _Thread_local uint64_t dawdle_seed;

/* Nobody sets out until all have joined, and all dawdle at times, so that any who could overtake
 * would. */
static enum status begin_together(struct striped_add *add, struct filter *filter,
                                  struct buffer *effects)
{
    pthread_barrier_wait(&all_joined);
    return bloom_parallel.begin(add, filter, effects);
}

static void visit_slowly(struct striped_add *add, unsigned stripe)
{
    if (random_below(&dawdle_seed, 8) == 0)
        usleep(500);
    bloom_parallel.visit(add, stripe);
}

static struct entry *find_for_parallel_adds(struct access *access)
{
    static struct parallel_writes slow;
    slow = bloom_parallel;
    slow.begin = begin_together;
    slow.visit = visit_slowly;
    struct entry *entry = engine_find(access, bytes_of("a"));
    entry_begin_write(access, entry);
    parallel_add_review(entry, &slow);
    entry_end_write(access, entry);
    return entry;
}

static bool add_digests(struct access *access, struct entry *entry, const uint64_t *digests,
                        size_t n_keys, uint8_t *was_new)
{
    struct adder adder = {access, entry, .add = {digests, .n_keys = n_keys}};
    parallel_add_pays(&adder);
    bool added = parallel_add(&adder, was_new);
    parallel_add_end(&adder);
    return added;
}

/* What each thread was told of each key; a position of 0 says that it did not add the key. */
static struct answer {
    uint64_t log_position;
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
                (struct answer){worker->access.log_position, bitmap_get(was_new, i)};
        check(count_present(&worker->access, "a", first, ADD_KEYS) == ADD_KEYS);
    }
}

/* Whoever hears "already there" must be waiting for the commit of whoever heard "new". */
static void assert_new_once_and_logged_first(size_t key)
{
    const struct answer *first = NULL;
    for (size_t i = 0; i < N_THREADS; i++) {
        const struct answer *answer = &answers[i][key];
        if (answer->log_position != 0 && (!first || answer->log_position < first->log_position))
            first = answer;
    }
    unsigned n_new = 0;
    for (size_t i = 0; i < N_THREADS; i++) {
        n_new += answers[i][key].was_new;
        if (answers[i][key].was_new)
            assert_int_equal(answers[i][key].log_position, first ? first->log_position : 0);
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
    struct entry *entry = find_for_parallel_adds(&access);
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
    static const uint64_t digests[PARALLEL_MAX_KEYS];
    struct access access = open_cpu_engine();
    create(&access, "a", FILTER_BLOOM, 300000);
    struct entry *entry = find_for_parallel_adds(&access);
    for (uint64_t first = 0; first < 290000; first += 10000)
        assert_ok(add_run(&access, "a", first, 10000, NULL));
    assert_false(add_digests(&access, entry, digests, 10001, NULL));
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
    struct entry *entry = find_for_parallel_adds(&access);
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
        cmocka_unit_test(
            each_group_is_added_for_one_of_many_writers_and_reaches_the_card_and_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
