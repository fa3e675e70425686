/* test_races.c: no key goes missing while writes move it, or while its filter changes places. */
#include <assert.h>

#include "rig.h"

enum { N_READERS = 3, N_ROUNDS = 150, STABLE_KEYS = 3000, ROUND_KEYS = 300 };

struct race {
    struct subject *subject;
    _Atomic uint64_t n_members; /* keys below this were added and stay */
    _Atomic uint64_t n_answered, n_sieved;
    _Atomic bool over;
};

static void *read_members(void *context)
{
    struct race *race = context;
    for (bool newest = false; !race->over; newest = !newest) {
        uint64_t first = newest ? race->n_members - STABLE_KEYS : 0;
        struct answer answer = subject_ask(race->subject, first, STABLE_KEYS);
        if (answer.outcome == JOB_UNANSWERED) {
            rig_nap();
            continue;
        }
        assert(answer.outcome != JOB_LOST && answer.n_set == STABLE_KEYS);
        race->n_answered++;
        race->n_sieved += answer.outcome == JOB_SIEVED;
    }
    return NULL;
}

/* Every few rounds waits for the card to answer, so that no run passes on the CPU alone. */
static uint64_t run_race(struct gpu *gpu, struct filter_spec spec,
                         void (*write)(struct race *race, uint64_t round))
{
    struct race race = {.subject = subject_new(gpu, spec, STABLE_KEYS), .n_members = STABLE_KEYS};
    pthread_t readers[N_READERS];
    for (size_t i = 0; i < N_READERS; i++)
        assert_int_equal(pthread_create(&readers[i], NULL, read_members, &race), 0);
    for (uint64_t round = 0; round < N_ROUNDS; round++) {
        write(&race, round);
        for (uint64_t before = race.n_answered; round % 2 && race.n_answered == before;) {
            assert(!rig_stats(gpu).faulted);
            rig_nap();
        }
    }
    race.over = true;
    for (size_t i = 0; i < N_READERS; i++)
        pthread_join(readers[i], NULL);
    gpu_settle(race.subject->placed);
    assert_int_not_equal(subject_check(race.subject, 0, SLAB_KEYS).outcome, JOB_UNANSWERED);
    subject_free(race.subject);
    rig_close(gpu);
    return race.n_sieved;
}

/* In a table this full, most adds move other keys. */
static void churn(struct race *race, uint64_t round)
{
    uint64_t first = (1 << 20) + round * ROUND_KEYS;
    if (round > 0)
        subject_delete(race->subject, first - ROUND_KEYS, ROUND_KEYS);
    for (uint64_t i = 0; i < ROUND_KEYS; i += ROUND_KEYS / 5)
        subject_add(race->subject, first + i, ROUND_KEYS / 5);
}

static void grow(struct race *race, uint64_t round)
{
    size_t n_keys = 1 + round * 7 % ROUND_KEYS;
    subject_add(race->subject, race->n_members, n_keys);
    race->n_members += n_keys;
}

/* A second filter forces the first into a sieve for as long as it lives. */
static void churn_and_crowd(struct race *race, uint64_t round)
{
    churn(race, round);
    if (round % 10 != 0)
        return;
    struct subject *rival =
        subject_new(race->subject->gpu, *filter_spec(race->subject->filter), ROUND_KEYS);
    while (race->n_sieved <= round)
        rig_nap();
    subject_free(rival);
}

TEST(cuckoo_moves)
{
    FOR_EACH_MEMORY (memory)
        run_race(rig_open(memory, 0), rig_cuckoo(STABLE_KEYS + ROUND_KEYS, 16), churn);
}

TEST(growth)
{
    struct filter_spec specs[] = {rig_bloom(200, 1e-3), rig_cuckoo(200, 16)};
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        specs[i].expansion = 2;
        FOR_EACH_MEMORY (memory)
            run_race(rig_open(memory, 0), specs[i], grow);
    }
}

TEST(growth_behind_a_sieve)
{
    struct filter_spec specs[] = {rig_bloom(200, 1e-6), rig_cuckoo(200, 32)};
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        specs[i].expansion = 2;
        assert_true(run_race(rig_open(GPU_MEMORY_MIRROR, 64 * KiB), specs[i], grow) > 0);
    }
}

TEST(changes_of_placement)
{
    struct filter_spec spec = rig_cuckoo(STABLE_KEYS + ROUND_KEYS, 32);
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, rig_table_bytes(spec) * 11 / 10);
    assert_true(run_race(gpu, spec, churn_and_crowd) > 0);
}

static void *add_in_bursts(void *context)
{
    struct race *race = context;
    for (int burst = 0; burst < 40; burst++) {
        size_t n_keys = burst % 8 ? 2000 : 40000;
        subject_add(race->subject, race->n_members, n_keys);
        race->n_members += n_keys;
        rig_nap();
    }
    race->over = true;
    return NULL;
}

TEST(writes_that_overtake_the_upload)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    struct race race = {.subject = subject_new(gpu, rig_cuckoo(8000000, 32), STABLE_KEYS),
                        .n_members = STABLE_KEYS};
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, add_in_bursts, &race), 0);
    read_members(&race);
    pthread_join(writer, NULL);
    gpu_settle(race.subject->placed);
    for (uint64_t first = 0; first < race.n_members; first += SLAB_KEYS)
        assert_int_equal(subject_check(race.subject, first, SLAB_KEYS).outcome, JOB_ANSWERED);
    subject_free(race.subject);
    rig_close(gpu);
}

static void *churn_in_bursts(void *context)
{
    struct race *race = context;
    while (!race->over) {
        subject_add(race->subject, STABLE_KEYS, 40000);
        subject_delete(race->subject, STABLE_KEYS, 40000);
    }
    return NULL;
}

/* Lookups avoid a filter that shows as the CPU's, and only they ask for it to catch up. */
TEST(a_filter_placed_under_heavy_writes_shows_its_place)
{
    struct filter_spec large = rig_cuckoo(8000000, 8);
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, rig_table_bytes(large) * 11 / 10);
    struct subject *rival = subject_new(gpu, large, 0);
    struct race race = {.subject = subject_new(gpu, rig_cuckoo(2000000, 32), STABLE_KEYS)};
    assert_int_equal(gpu_placement(race.subject->placed), PLACEMENT_CPU);
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, churn_in_bursts, &race), 0);
    subject_free(rival);
    gpu_settle(race.subject->placed);
    enum gpu_placement placement = gpu_placement(race.subject->placed);
    race.over = true;
    pthread_join(writer, NULL);
    assert_int_equal(placement, PLACEMENT_MIRROR);
    gpu_settle(race.subject->placed);
    assert_int_equal(subject_check(race.subject, 0, SLAB_KEYS).outcome, JOB_ANSWERED);
    subject_free(race.subject);
    rig_close(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuckoo_moves),
        cmocka_unit_test(growth),
        cmocka_unit_test(growth_behind_a_sieve),
        cmocka_unit_test(changes_of_placement),
        cmocka_unit_test(writes_that_overtake_the_upload),
        cmocka_unit_test(a_filter_placed_under_heavy_writes_shows_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
