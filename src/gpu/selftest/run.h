/* run.h: one run of the self-test, and what its files share. Private to this module. */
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

/* ---- The parts that call CUDA: cuda_calls.c ---- */

enum operation { ADD_FLOATS, ADD_INTEGERS, ADD_MATRICES, MULTIPLY_MATRICES };

/* Numbers take 4 bytes. A sum's arrays are n_rows x n_columns, and so is a product. */
struct problem {
    enum operation operation;
    unsigned n_rows, n_inner, n_columns;
    const void *a, *b;
    size_t a_bytes, b_bytes, result_bytes;
};

int selftest_describe_devices(struct buffer *report); /* returns how many there are */

/* In the kind of memory that `gpu` was opened with. `result` may be an input. The time is the
 * kernel's alone. STATUS_NO_MEMORY if there is too little free. */
enum status selftest_solve(struct gpu *gpu, const struct problem *problem, void *result,
                           uint64_t *elapsed_ns);
