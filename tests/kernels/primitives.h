/* primitives.h: a kernel that only calls CUDA's primitives, and reports what each thread got. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { PRIMITIVES_THREADS = 64 }; /* one block, of 8 by 8 */

/* Thread t offers t << 32 | t to each shuffle. */
struct primitives {
    uint64_t from_lane_5, from_6_of_4, from_xor_1, from_xor_4_of_4, from_own_half;
    uint32_t every_third, own_half, any_is_40;
    uint32_t equal_halves, equal_bytes;
    uint32_t opposite; /* through shared memory */
};

cudaError_t kernel_primitives(struct primitives *results, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
