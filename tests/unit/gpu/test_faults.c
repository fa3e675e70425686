/* test_faults.c: what only the stand-in can do: fail, hang, lie and run short of memory. */
#include "gpu/device/card.h"
#include "gpu/selftest/selftest.h"
#include "standin_rig.h"

static void count_loss(void *context)
{
    ++*(_Atomic int *)context;
}

/* Whatever fails, each lookup ends, and its answer is right or declared missing. */
static void live_a_life(enum gpu_memory memory)
{
    _Atomic int n_losses = 0;
    struct gpu_options options = {.memory = memory,
                                  .card_bytes = 3 * KiB,
                                  .slab_pool_bytes = 1,
                                  .quiet = true,
                                  .on_tables_lost = count_loss,
                                  .context = &n_losses};
    struct gpu *gpu;
    if (gpu_open(&options, &gpu) != STATUS_OK)
        return;
    struct filter_spec spec = rig_cuckoo(300, 32);
    spec.expansion = 2;
    struct subject *subject = subject_new(gpu, spec, 100);
    bool lost = false;
    for (uint32_t n_added = 100; n_added < 700; n_added += 200) {
        subject_add(subject, n_added, 200);
        lost |= subject_check(subject, 0, 1000).outcome == JOB_LOST;
        gpu_settle(subject->placed);
        lost |= subject_check(subject, 0, 1000).outcome == JOB_LOST;
        assert_true(n_losses >= lost); /* the owner hears first, whichever thread met the fault */
    }
    if (!standin_call_failed())
        assert_int_equal(gpu_placement(subject->placed),
                         memory == GPU_MEMORY_PINNED ? PLACEMENT_PINNED : PLACEMENT_SIEVE);
    subject_free(subject);
    assert_int_equal(rig_stats(gpu).card_used_bytes, 0);
    gpu_close(gpu);
    assert_in_range(n_losses, lost, memory == GPU_MEMORY_MANAGED);
}

TEST(every_call_may_fail)
{
    FOR_EACH_MEMORY (memory) {
        for (int sticky = 0; sticky <= 1; sticky++) {
            uint64_t n = 0;
            do {
                standin_reset();
                standin_fail_call(++n, sticky);
                live_a_life(memory);
                assert_int_equal(standin_counts().n_held, 0);
            } while (standin_call_failed());
            assert_true(n > 60);
        }
    }
}

TEST(slabs_that_wait_share_a_launch)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    struct subject *subject = subject_new(gpu, rig_bloom(1000, 1e-3), 1000);
    struct gpu_slab *slabs[24];
    sem_t done;
    submit_stalled(subject, slabs, COUNT_OF(slabs), &done);
    standin_stall(false);
    for (size_t i = 0; i < COUNT_OF(slabs); i++)
        sem_wait(&done);
    assert_in_range(rig_stats(gpu).n_launches, 1, 4);
    for (size_t i = 0; i < COUNT_OF(slabs); i++) {
        assert_int_equal(slabs[i]->jobs[0].outcome, JOB_ANSWERED);
        subject_check_job(subject, slabs[i], 0);
    }
    subject_free(subject);
    rig_close(gpu);
}

TEST(a_fault_hands_every_slab_back)
{
    FOR_EACH_MEMORY (memory) {
        standin_reset();
        _Atomic int n_losses = 0;
        struct gpu_options options = {.memory = memory,
                                      .slab_pool_bytes = 4 * MiB,
                                      .on_tables_lost = count_loss,
                                      .context = &n_losses};
        struct gpu *gpu;
        assert_ok(gpu_open(&options, &gpu));
        struct subject *subject = subject_new(gpu, rig_bloom(1000, 1e-3), 1000);
        struct gpu_slab *slabs[8];
        sem_t done;
        submit_stalled(subject, slabs, COUNT_OF(slabs), &done);
        standin_fault();
        standin_stall(false);
        for (size_t i = 0; i < COUNT_OF(slabs); i++)
            sem_wait(&done);

        bool managed = memory == GPU_MEMORY_MANAGED;
        enum job_outcome outcome = managed ? JOB_LOST : JOB_UNANSWERED;
        for (size_t i = 0; i < COUNT_OF(slabs); i++)
            assert_int_equal(slabs[i]->jobs[0].outcome, outcome);
        subject_add(subject, 0, 10); /* no launch kept the lock */
        gpu_settle(subject->placed);
        assert_int_equal(subject_check(subject, 0, 10).outcome, outcome);
        assert_int_equal(gpu_placement(subject->placed),
                         managed ? PLACEMENT_MANAGED : PLACEMENT_CPU);
        assert_int_equal(n_losses, managed);
        assert_non_null(strstr(rig_stats(gpu).fault, "illegal memory access"));
        subject_free(subject);
        gpu_close(gpu);
    }
}

TEST(a_card_that_hangs_hangs_no_lookup)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    struct subject *subject = subject_new(gpu, rig_bloom(1000, 1e-3), 1000);
    struct gpu_slab *slab;
    sem_t done;
    /* Keeps the placer from the tables, which it would rightly leak to a hung card. */
    rwlock_write(&subject->lock);
    submit_stalled(subject, &slab, 1, &done);
    gpu_card(gpu)->hang_ns = 0;
    sem_wait(&done);
    assert_int_equal(slab->jobs[0].outcome, JOB_UNANSWERED);
    assert_non_null(strstr(rig_stats(gpu).fault, "stopped answering"));

    /* The kernel runs after all, and must not reach the answers that the CPU has written. */
    memset(slab->bits, 0, 2000 / 8);
    gpu_card(gpu)->hung = false;
    standin_stall(false);
    rwlock_end_write(&subject->lock);
    subject_free(subject);
    assert_memory_equal(slab->bits, (uint8_t[2000 / 8]){0}, 2000 / 8);
    gpu_close(gpu);
}

TEST(a_card_that_lies_serves_nothing)
{
    const struct filter_spec specs[] = {rig_bloom(3000, 1e-9), rig_cuckoo(3000, 32)};
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        for (enum standin_flaw flaw = STANDIN_FINDS_NOTHING; flaw <= STANDIN_DROPS_UPLOADS;
             flaw++) {
            FOR_EACH_MEMORY (memory) {
                if (flaw == STANDIN_DROPS_UPLOADS && memory != GPU_MEMORY_MIRROR)
                    continue;
                standin_set_flaw(flaw);
                struct gpu *gpu = rig_open(memory, 0);
                struct subject *subject = subject_new(gpu, specs[i], 3000);
                assert_true(rig_stats(gpu).faulted);
                assert_int_not_equal(subject_ask(subject, 0, 10).outcome, JOB_ANSWERED);
                subject_free(subject);
                gpu_close(gpu);
            }
        }
    }
}

TEST(the_selftest_catches_a_card_that_lies)
{
    standin_set_card_bytes(4 * MiB);
    struct buffer report = {0};
    standin_set_flaw(STANDIN_ADDS_WRONGLY);
    assert_int_equal(gpu_selftest(0, GPU_MEMORY_MIRROR, &report).n_failed, 5);
    standin_set_flaw(STANDIN_FINDS_EVERYTHING);
    assert_int_equal(gpu_selftest(0, GPU_MEMORY_MIRROR, &report).n_failed, 12);
    buffer_free(&report);
}

TEST(memory_that_others_take_is_no_error)
{
    struct filter_spec spec = rig_cuckoo(40000, 32);
    FOR_EACH_MEMORY (memory) {
        standin_set_card_bytes(rig_table_bytes(spec) * 2);
        struct gpu *gpu = rig_open(memory, 0);
        standin_set_card_bytes(rig_table_bytes(spec) / 2);
        struct subject *subject = subject_new(gpu, spec, 1000);
        assert_int_equal(subject_check(subject, 0, 2000).outcome,
                         memory == GPU_MEMORY_PINNED ? JOB_ANSWERED : JOB_SIEVED);
        assert_int_equal(standin_counts().managed_bytes, 0);
        subject_free(subject);
        rig_close(gpu);
    }
}

TEST(the_selftest_passes_no_memory_that_it_did_not_get)
{
    standin_set_card_bytes(4 * MiB);
    standin_set_flaw(STANDIN_REFUSES_MANAGED);
    struct buffer report = {0};
    assert_int_equal(gpu_selftest(0, GPU_MEMORY_MANAGED, &report).n_skipped, 6 + 9);

    report.size = 0;
    standin_set_concurrent_managed(false);
    assert_int_equal(gpu_selftest(0, GPU_MEMORY_MANAGED, &report).n_passed, 27);
    buffer_append(&report, "", 1);
    assert_non_null(strstr(report.data, "with mirror memory"));
    buffer_free(&report);
}

TEST(managed_needs_concurrent_access)
{
    standin_set_concurrent_managed(false);
    struct gpu *gpu = rig_open(GPU_MEMORY_MANAGED, 0);
    struct subject *subject = subject_new(gpu, rig_bloom(1000, 1e-3), 1000);
    assert_int_equal(gpu_placement(subject->placed), PLACEMENT_MIRROR);
    subject_free(subject);
    rig_close(gpu);
}

TEST(an_integrated_card_gets_no_copy)
{
    standin_set_integrated(true);
    FOR_EACH_MEMORY (memory) {
        struct gpu *gpu = rig_open(memory, 0);
        struct subject *subject = subject_new(gpu, rig_bloom(100000, 1e-3), 1000);
        assert_int_equal(subject_check(subject, 0, 2000).outcome, JOB_ANSWERED);
        assert_int_equal(gpu_placement(subject->placed), PLACEMENT_PINNED);
        assert_in_range(standin_counts().card_bytes, 0, KiB);
        subject_free(subject);
        rig_close(gpu);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CARD_TEST(every_call_may_fail),
        CARD_TEST(slabs_that_wait_share_a_launch),
        CARD_TEST(a_fault_hands_every_slab_back),
        CARD_TEST(a_card_that_hangs_hangs_no_lookup),
        CARD_TEST(a_card_that_lies_serves_nothing),
        CARD_TEST(the_selftest_catches_a_card_that_lies),
        CARD_TEST(memory_that_others_take_is_no_error),
        CARD_TEST(the_selftest_passes_no_memory_that_it_did_not_get),
        CARD_TEST(managed_needs_concurrent_access),
        CARD_TEST(an_integrated_card_gets_no_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
