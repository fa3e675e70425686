/* primitives.cu: see primitives.h. */
#include "kernels/launch.cuh"
#include "tests/kernels/primitives.h"

static __global__ void primitives_kernel(primitives *results)
{
    __shared__ unsigned numbers[PRIMITIVES_THREADS];
    unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    uint64_t offer = (uint64_t)thread << 32 | thread;
    unsigned half = thread & 16 ? 0xFFFF0000 : 0xFFFF;
    primitives &own = results[thread];
    own.from_lane_5 = __shfl_sync(WHOLE_WARP, offer, 5);
    own.from_6_of_4 = __shfl_sync(WHOLE_WARP, offer, 6, 4);
    own.from_xor_1 = __shfl_xor_sync(WHOLE_WARP, offer, 1);
    own.from_xor_4_of_4 = __shfl_xor_sync(WHOLE_WARP, offer, 4, 4);
    own.from_own_half = __shfl_sync(half, offer, 3, 16);
    own.every_third = __ballot_sync(WHOLE_WARP, thread % 3 == 0 ? 2 : 0);
    own.own_half = __ballot_sync(half, 1);
    own.any_is_40 = __any_sync(WHOLE_WARP, thread == 40) != 0;
    own.equal_halves = __vcmpeq2(0x07000900 | thread, 0x07000901);
    own.equal_bytes = __vcmpeq4(0x07000900 | thread, 0x07010901);
    numbers[thread] = thread;
    __syncthreads();
    own.opposite = numbers[PRIMITIVES_THREADS - 1 - thread];
}

extern "C" cudaError_t kernel_primitives(primitives *results, cudaStream_t stream)
{
    return launch(primitives_kernel, 1, dim3(8, 8), stream, results);
}
