/* test_selftest.c: the self-test passes on a sound card, beside a filter that is being served. */
#include "gpu/selftest/selftest.h"
#include "rig.h"

TEST(it_passes_in_every_memory)
{
    struct gpu *gpu = rig_open(GPU_MEMORY_MIRROR, 0);
    struct subject *served = subject_new(gpu, rig_bloom(1000, 1e-3), 1000);
    FOR_EACH_MEMORY (memory) {
        struct buffer report = {0};
        struct selftest_totals totals = gpu_selftest(0, memory, &report);
        buffer_append(&report, "", 1);
        if (totals.n_failed + totals.n_skipped > 0)
            fail_msg("%s", report.data);
        assert_int_equal(totals.n_passed, memory == GPU_MEMORY_PINNED ? 24 : 27);
        assert_non_null(strstr(report.data, "compute capability"));
        buffer_free(&report);
        assert_int_equal(subject_check(served, 0, 2000).outcome, JOB_ANSWERED);
    }
    subject_free(served);
    rig_close(gpu);
}

TEST(a_device_that_is_not_there_fails_it)
{
    struct buffer report = {0};
    assert_int_equal(gpu_selftest(99, GPU_MEMORY_MIRROR, &report).n_failed, 18);
    buffer_append(&report, "", 1);
    assert_non_null(strstr(report.data, "there is no device 99"));
    buffer_free(&report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_passes_in_every_memory),
        cmocka_unit_test(a_device_that_is_not_there_fails_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
