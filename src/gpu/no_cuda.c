/* no_cuda.c: the module in a build without CUDA. No card opens, so nothing can reach the rest. */
#include <stdlib.h>

#include "gpu/measure.h"
#include "gpu/pinning.h"
#include "gpu/resident.h"
#include "gpu/selftest/run.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters): the signatures are the headers'. */

enum status gpu_open(const struct gpu_options *options, struct gpu **out)
{
    return fail_with(STATUS_GPU, "this build has no CUDA support");
}

enum status resident_begin(struct resident *lookup)
{
    return fail_with(STATUS_UNSUPPORTED, "this build has no CUDA support");
}

void resident_end(const struct resident *lookup)
{
}

int selftest_describe_devices(struct buffer *report)
{
    return 0;
}

#define UNREACHABLE(declaration)                                                                   \
    declaration                                                                                    \
    {                                                                                              \
        abort();                                                                                   \
    }

UNREACHABLE(void gpu_close(struct gpu *gpu))
UNREACHABLE(void gpu_stats(struct gpu *gpu, struct gpu_stats *out))
UNREACHABLE(enum status gpu_attach(struct gpu *gpu, struct filter *filter, struct rwlock *lock,
                                   struct gpu_filter **out))
UNREACHABLE(void gpu_note_effects(struct gpu_filter *placed, struct bytes effects))
UNREACHABLE(void gpu_settle(struct gpu_filter *placed))
UNREACHABLE(void gpu_detach(struct gpu_filter *placed))
UNREACHABLE(enum gpu_placement gpu_placement(const struct gpu_filter *placed))
UNREACHABLE(uint64_t gpu_card_bytes(const struct gpu_filter *placed))
UNREACHABLE(bool gpu_write_may_stall(const struct gpu_filter *placed))
UNREACHABLE(bool gpu_read_may_stall(const struct gpu_filter *placed))
UNREACHABLE(struct gpu_slab *gpu_slab_take(struct gpu *gpu))
UNREACHABLE(void gpu_slab_give(struct gpu *gpu, struct gpu_slab *slab))
UNREACHABLE(bool gpu_clues_hold(const struct gpu_job *job))
UNREACHABLE(void gpu_submit(struct gpu *gpu, struct gpu_slab *slab))
UNREACHABLE(void gpu_submit_and_wait(struct gpu *gpu, struct gpu_slab *slab))
UNREACHABLE(bool gpu_answers_alone(struct gpu_filter *placed))
UNREACHABLE(bool pinning_begin(struct gpu *gpu, void *memory, size_t size_bytes))
UNREACHABLE(void pinning_end(struct gpu *gpu, void *memory, size_t size_bytes))
UNREACHABLE(const char *pinning_find(struct gpu *gpu, struct bytes memory))
UNREACHABLE(enum status resident_launch(const struct resident *lookup, struct gpu_filter *placed,
                                        enum job_input input))
UNREACHABLE(enum status resident_await(const struct resident *lookup))
UNREACHABLE(enum status resident_copy(const struct resident *lookup, void *to, const void *from,
                                      size_t size_bytes))
UNREACHABLE(enum status selftest_solve(struct gpu *gpu, const struct problem *problem, void *result,
                                       uint64_t *elapsed_ns))
UNREACHABLE(enum status gpu_measure_pcie(struct gpu *gpu, double *keys_per_s))
UNREACHABLE(enum status gpu_measure_random_reads(struct gpu *gpu, uint64_t size_bytes,
                                                 double *reads_per_s))
UNREACHABLE(enum status gpu_measure_kernel(struct gpu_filter *placed, const uint64_t *words,
                                           size_t n_keys, enum job_input input, uint8_t *bits,
                                           double *keys_per_s))

/* NOLINTEND(misc-unused-parameters) */
