/* selftest.c: the self-test's order and its report. */
#include "base/clock.h"
#include "gpu/selftest/card.h"
#include "gpu/selftest/run.h"

void selftest_record(struct selftest *test, const char *name, enum status status,
                     struct timings timings)
{
    bool skipped = status == STATUS_NO_MEMORY || status == STATUS_UNSUPPORTED;
    if (status != STATUS_OK) {
        ++*(skipped ? &test->totals.n_skipped : &test->totals.n_failed);
        buffer_printf(test->report, "%-8s%-44s%s\n", skipped ? "skipped" : "FAILED", name,
                      status_message());
        return;
    }
    test->totals.n_passed++;
    buffer_printf(test->report, "%-8s%-44sCPU %8.3f ms", "passed", name,
                  (double)timings.cpu_ns / 1e6);
    if (timings.gpu_ns)
        buffer_printf(test->report, "  GPU %8.3f ms", (double)timings.gpu_ns / 1e6);
    buffer_printf(test->report, "\n");
}

enum status selftest_open(const struct selftest *test, uint64_t card_bytes, struct gpu **out)
{
    if (!test->has_card)
        return fail_with(STATUS_UNSUPPORTED, "no GPU");
    struct gpu_options options = test->options;
    options.card_bytes = card_bytes;
    return gpu_open(&options, out);
}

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
