/* run.h: one run of the self-test, as its checks see it. Private to this module. */
#pragma once

#include "gpu/selftest/selftest.h"

struct selftest {
    struct gpu_options options;
    enum gpu_placement placement; /* of a filter that fits */
    bool has_card;
    uint64_t seed;
    struct buffer *report;
    struct selftest_totals totals;
};

/* A time of 0 is left out. */
struct timings {
    uint64_t cpu_ns, gpu_ns;
};

/* Records a check. Want of memory or of a card (STATUS_UNSUPPORTED) skips it. */
void selftest_record(struct selftest *test, const char *name, enum status status,
                     struct timings timings);

/* As gpu_open(), within `card_bytes` if that is not 0. STATUS_UNSUPPORTED if there is no card. */
enum status selftest_open(const struct selftest *test, uint64_t card_bytes, struct gpu **out);

void selftest_arithmetic(struct selftest *test);
void selftest_filters(struct selftest *test);
