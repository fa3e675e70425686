/* test_rwlock.c: the lock excludes, takes turns, and survives those who give up. */
#include "tests/unit/unit.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/rwlock.h"

enum { N_THREADS = 6, N_STEPS = 20000 };

static struct rwlock lock;
static uint64_t guarded[2]; /* equal, except inside a write */
static _Atomic uint64_t n_writes, n_torn;

static void *take_at_random(void *start)
{
    uint64_t seed = *(uint64_t *)start;
    for (int step = 0; step < N_STEPS; step++) {
        uint64_t way = random_below(&seed, 6);
        bool writes = way % 2, is_held = true;
        if (way < 2)
            (writes ? rwlock_write : rwlock_read)(&lock);
        else if (way < 4)
            is_held = (writes ? rwlock_try_write : rwlock_try_read)(&lock);
        else
            is_held = (writes ? rwlock_write_soon : rwlock_read_soon)(&lock);
        if (!is_held)
            continue;
        uint64_t first = writes ? guarded[0]++ : guarded[0];
        if (step % 64 == 0)
            sched_yield();
        n_torn += first != (writes ? guarded[1]++ : guarded[1]);
        n_writes += writes;
        (writes ? rwlock_end_write : rwlock_end_read)(&lock);
    }
    return NULL;
}

TEST(nobody_sees_half_a_write)
{
    pthread_t threads[N_THREADS];
    uint64_t seeds[N_THREADS];
    for (size_t i = 0; i < N_THREADS; i++) {
        seeds[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, take_at_random, &seeds[i]), 0);
    }
    for (size_t i = 0; i < N_THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(n_torn, 0);
    assert_int_equal(guarded[1], n_writes);
}

static void *write_briefly(void *is_held)
{
    *(bool *)is_held = rwlock_write_soon(&lock);
    return NULL;
}

TEST(a_writer_that_gives_up_lets_in_the_readers_behind_it)
{
    pthread_t writer;
    bool is_held = true;
    rwlock_read(&lock);
    assert_int_equal(pthread_create(&writer, NULL, write_briefly, &is_held), 0);
    for (int i = 0; i < 100000 && rwlock_try_read(&lock); i++) {
        rwlock_end_read(&lock);
        sched_yield();
    }
    rwlock_read(&lock);
    pthread_join(writer, NULL);
    assert_false(is_held);
    rwlock_end_read(&lock);
    assert_false(rwlock_try_write(&lock));
    rwlock_end_read(&lock);

    assert_true(rwlock_try_write(&lock));
    assert_false(rwlock_read_soon(&lock));
    assert_false(rwlock_write_soon(&lock));
    rwlock_end_write(&lock);
    assert_true(rwlock_try_write(&lock)); /* neither left a trace */
    rwlock_end_write(&lock);
}

static void *count_a_write(void *unused)
{
    rwlock_write(&lock);
    guarded[0]++;
    rwlock_end_write(&lock);
    return unused;
}

static void *look(void *seen)
{
    rwlock_read(&lock);
    *(uint64_t *)seen = guarded[0];
    rwlock_end_read(&lock);
    return NULL;
}

TEST(a_waiting_reader_goes_between_two_writers)
{
    pthread_t writer, reader;
    uint64_t seen = 1;
    guarded[0] = 0;
    rwlock_write(&lock);
    uint32_t alone = lock.state;
    assert_int_equal(pthread_create(&writer, NULL, count_a_write, NULL), 0);
    assert_int_equal(pthread_create(&reader, NULL, look, &seen), 0);
    while (lock.state == alone)
        sched_yield();
    rwlock_end_write(&lock);
    pthread_join(writer, NULL);
    pthread_join(reader, NULL);
    assert_int_equal(seen, 0);
    assert_int_equal(guarded[0], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nobody_sees_half_a_write),
        cmocka_unit_test(a_writer_that_gives_up_lets_in_the_readers_behind_it),
        cmocka_unit_test(a_waiting_reader_goes_between_two_writers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
