/* selftest.h: a report of each device, and checks of one against the CPU.
 *
 * Blocks for some seconds. It needs no open `struct gpu` and may run beside one: it sizes its work
 * to the memory that is free. Without a card it runs the CPU checks and skips the others. */
#pragma once

#include "gpu/gpu.h"

struct selftest_totals {
    unsigned n_passed, n_failed, n_skipped;
};

/* Appends lines of text to `report`, the last of which gives the totals. */
struct selftest_totals gpu_selftest(int device, enum gpu_memory memory, struct buffer *report);
