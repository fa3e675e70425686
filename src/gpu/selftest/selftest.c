/* selftest.c: the self-test's order and its report. */
#include "gpu/selftest/selftest.h"

#include "base/clock.h"
#include "gpu/selftest/run.h"

/* The card may not offer the memory that was asked for, and the report must name what it checks. */
static void find_placement(struct selftest *test)
{
    struct gpu *gpu;
    if (gpu_open(&test->options, &gpu) == STATUS_OK) {
        struct gpu_stats stats;
        gpu_stats(gpu, &stats);
        test->options.memory = stats.memory;
        gpu_close(gpu);
    } else if (!test->has_card) {
        buffer_printf(test->report, "no GPU: %s\n", status_message());
    }
    enum gpu_memory memory = test->options.memory;
    test->placement = memory == GPU_MEMORY_MANAGED  ? PLACEMENT_MANAGED
                      : memory == GPU_MEMORY_PINNED ? PLACEMENT_PINNED
                                                    : PLACEMENT_MIRROR;
    if (test->has_card)
        buffer_printf(test->report, "checking device %d with %s memory\n", test->options.device,
                      gpu_placement_name(test->placement));
}

struct selftest_totals gpu_selftest(int device, enum gpu_memory memory, struct buffer *report)
{
    struct selftest test = {
        .options = {.device = device, .memory = memory, .slab_pool_bytes = 2 * MiB, .quiet = true},
        .has_card = selftest_describe_devices(report) > 0,
        .seed = clock_monotonic_ns(),
        .report = report,
    };
    find_placement(&test);
    selftest_arithmetic(&test);
    selftest_filters(&test);
    buffer_printf(report, "%u passed, %u failed, %u skipped\n", test.totals.n_passed,
                  test.totals.n_failed, test.totals.n_skipped);
    return test.totals;
}
