/* cuda_calls.h: the parts of the self-test that call CUDA. Private to this module. */
#pragma once

#include "gpu/gpu.h"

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
