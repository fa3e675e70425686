/* test_stalls.c: nobody waits for the card with a filter's lock.
 *
 * The card goes on only after a write has, so a write that had to wait for it would end in a fault
 * for a hung card, which rig_close() reports. */
#include "standin_rig.h"

struct writer {
    struct subject *subject;
    uint64_t seed, n_keys;
};

static void lock_and_maybe_add(void *context)
{
    struct writer *writer = context;
    size_t n_keys = random_below(&writer->seed, 2) && writer->n_keys < 4000 ? 200 : 0;
    rwlock_write(&writer->subject->lock);
    rwlock_end_write(&writer->subject->lock);
    if (n_keys > 0)
        subject_add(writer->subject, writer->n_keys, n_keys);
    writer->n_keys += n_keys;
}

TEST(writes_go_on_at_every_step_of_placing)
{
    const struct filter_spec specs[] = {rig_bloom(5000, 1e-1), rig_cuckoo(5000, 8)};
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        for (uint64_t seed = 0; seed < 8; seed++) {
            standin_stall(true);
            struct writer writer = {subject_attach(gpu, specs[seed % 2], 0, NULL), seed, 0};
            struct gpu_filter *placed = writer.subject->placed;
            while (gpu_placement(placed) != rig_placement(memory) || gpu_read_may_stall(placed)) {
                assert_false(rig_stats(gpu).faulted);
                step_card(lock_and_maybe_add, &writer);
            }
            standin_stall(false);
            gpu_settle(placed);
            assert_int_equal(subject_check(writer.subject, 0, 8000).outcome, JOB_ANSWERED);
            subject_free(writer.subject);
        }
        rig_close(gpu);
    }
}

TEST(a_write_overtakes_a_launch_and_no_kernel_that_saw_it_is_believed)
{
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        struct subject *subject = subject_new(gpu, rig_cuckoo(3000, 16), 2000);
        for (int unfinished = 0; unfinished <= 1; unfinished++) {
            struct gpu_slab *slab;
            sem_t done;
            submit_stalled(subject, &slab, 1, &done);
            if (unfinished)
                rwlock_write(&subject->lock);
            else
                subject_add(subject, 2000, 10);
            if (memory != GPU_MEMORY_MIRROR) /* nor does another start beside that one */
                assert_int_equal(subject_ask(subject, 0, 10).outcome, JOB_UNANSWERED);
            standin_stall(false);
            sem_wait(&done);
            if (unfinished)
                rwlock_end_write(&subject->lock);
            assert_int_equal(slab->jobs[0].outcome,
                             memory == GPU_MEMORY_MIRROR ? JOB_ANSWERED : JOB_UNANSWERED);
            gpu_slab_give(gpu, slab);
            assert_int_equal(subject_check(subject, 0, 3000).outcome, JOB_ANSWERED);
        }
        subject_free(subject);
        rig_close(gpu);
    }
}

TEST(a_filter_goes_while_the_placer_waits_for_another)
{
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        struct subject *going = subject_new(gpu, rig_bloom(1000, 1e-3), 10);
        standin_stall(true);
        struct subject *locked = subject_attach(gpu, rig_bloom(1000, 1e-3), 10, NULL);
        while (!standin_has_stalled_work())
            rig_nap();
        rwlock_write(&locked->lock);
        standin_stall(false);
        subject_free(going);
        assert_int_equal(gpu_placement(locked->placed), PLACEMENT_CPU);
        rwlock_end_write(&locked->lock);
        subject_free(locked);
        rig_close(gpu);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CARD_TEST(writes_go_on_at_every_step_of_placing),
        CARD_TEST(a_write_overtakes_a_launch_and_no_kernel_that_saw_it_is_believed),
        CARD_TEST(a_filter_goes_while_the_placer_waits_for_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
