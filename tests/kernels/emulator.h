/* emulator.h: CUDA's grids, blocks and warps on one host thread.
 *
 * Blocks run one at a time, and each of their threads is a coroutine. A warp runs as far ahead of
 * the others as barriers allow, first to last in one block and last to first in the next, so that
 * a missing barrier gives a wrong answer. What CUDA leaves undefined aborts the program. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { WARP_THREADS = 32 };

struct uint3 {
    unsigned x, y, z;
};

extern struct uint3 threadIdx, blockIdx, blockDim, gridDim;

struct emulated_launch {
    struct uint3 grid, block;
    void (*run_thread)(const void *context);
    const void *context;
    char *shared, *shared_end; /* filled with rubbish before each block */
};

void emulator_launch(const struct emulated_launch *launch); /* returns when the grid has run */

/* `line` tells one call in the source from another. */
void emulator_barrier(int line);
unsigned emulator_ballot(unsigned mask, int predicate, int line);
uint64_t emulator_shuffle(unsigned mask, uint64_t value, unsigned source_lane, int line);

unsigned emulator_lane(void);
__attribute__((noreturn)) void emulator_fail(const char *reason, int line);

#ifdef __cplusplus
}
#endif
