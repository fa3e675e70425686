/* launch.cuh: grid-stride loops and their launches. */
#pragma once

#include "kernels/kernels.h"

constexpr unsigned BLOCK_THREADS = 256;
constexpr unsigned WHOLE_WARP = ~0U;

static inline unsigned grid_blocks(uint64_t n_items, unsigned items_per_block)
{
    uint64_t n_blocks = (n_items + items_per_block - 1) / items_per_block;
    return (unsigned)(n_blocks < KERNEL_MAX_BLOCKS ? n_blocks : KERNEL_MAX_BLOCKS);
}

#define FOR_EACH_IN_GRID(i, n)                                                                     \
    for (uint64_t i = (uint64_t)blockIdx.x * blockDim.x + threadIdx.x; (i) < (n);                  \
         (i) += (uint64_t)gridDim.x * blockDim.x)

/* Gives this launch's own error. After <<<>>>, cudaGetLastError() could give an older one. */
template <class... Parameters, class... Arguments>
static cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, cudaStream_t stream,
                          const Arguments &...arguments)
{
    cudaLaunchConfig_t config = {grid, block, 0, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}
