/* kernels.h: what the card can run. Each call only enqueues, and needs at least one item.
 *
 * Pointers inside the arguments are the card's addresses, and must outlive the work. */
#pragma once

#include <cuda_runtime_api.h>

#include "filter/layer.h"
#include "kernels/job.h"

/* Many times what any card runs at once, so that the last blocks leave it idle only briefly. Tests
 * lower it, so that small inputs go round a grid more than once. */
#ifndef KERNEL_MAX_BLOCKS
#define KERNEL_MAX_BLOCKS 65535
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Keys for one filter. job.h says what `words` and `bits` hold for each input. */
struct lookup_run {
    const uint64_t *words;
    union {
        uint64_t *bits;
        uint8_t *bytes; /* in place of bits, if `wants_bytes`: 0 or 1 for each key */
    };
    const struct table_view *views; /* in card memory, so that no block fetches them over the bus */
    const uint64_t *starts;         /* of bases */
    struct passed_list *lists;      /* NULL, or one for each tile of words, aligned to a line */
    uint32_t n_keys;                /* or bases */
    uint8_t n_views;
    uint8_t input; /* enum job_input */
    uint8_t span;  /* of k-mers */
    bool wants_bytes;
};

enum { LOOKUP_MAX_RUNS = 64 }; /* they travel as kernel arguments, which hold 4 KiB */

cudaError_t kernel_lookup(const struct lookup_run *runs, unsigned n_runs, cudaStream_t stream);
cudaError_t kernel_lookup_bases(const struct lookup_run *runs, unsigned n_runs,
                                cudaStream_t stream); /* JOB_BASES goes here, and nothing else */

/* Copies line i of `lines` to targets[i]. Lines with the same target must be equal. */
cudaError_t kernel_patch(void *const *targets, const void *lines, uint64_t n_lines,
                         cudaStream_t stream);

/* Reads `n_reads` of the table's lines, chosen at random. Almost never writes to the table. */
cudaError_t kernel_read_lines(void *table, uint64_t n_lines, uint64_t n_reads, cudaStream_t stream);

/* For the self-test. Matrices lie row by row. */
cudaError_t kernel_add_floats(const float *a, const float *b, float *sum, uint64_t n,
                              cudaStream_t stream);
cudaError_t kernel_add_integers(const uint32_t *a, const uint32_t *b, uint32_t *sum, uint64_t n,
                                cudaStream_t stream);
cudaError_t kernel_add_matrices(const float *a, const float *b, float *sum, unsigned n_rows,
                                unsigned n_columns, cudaStream_t stream);
cudaError_t kernel_multiply_matrices(const float *a, const float *b, float *product,
                                     unsigned n_rows, unsigned n_inner, unsigned n_columns,
                                     cudaStream_t stream);

#ifdef __cplusplus
}
#endif
