/* run.c: what every check of the self-test needs: a card, and a line in the report. */
#include "gpu/selftest/run.h"

void selftest_record(struct selftest *test, const char *name, enum status status,
                     struct timings timings)
{
    bool skipped = status == STATUS_NO_MEMORY || status == STATUS_UNSUPPORTED;
    if (status != STATUS_OK) {
        ++*(skipped ? &test->totals.n_skipped : &test->totals.n_failed);
        if (test->has_card || status != STATUS_UNSUPPORTED) /* the first line has said why */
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
