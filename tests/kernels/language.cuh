/* language.cuh: what nvcc adds to C++, as far as the kernels use it. Included ahead of a .cu file,
 * it lets the host's compiler build that file for the emulator. */
#pragma once

#include <cuda_runtime_api.h>

#include "emulator.h"

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

/* The linker marks the ends of a section that has a plain name. */
#define __shared__ __attribute__((section("block_shared"))) static
extern "C" __attribute__((weak)) char __start_block_shared[], __stop_block_shared[];

struct alignas(8) uint2 {
    unsigned x, y;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct alignas(16) ulonglong2 {
    unsigned long long x, y;
};

struct dim3 : uint3 {
    dim3(unsigned n_x = 1, unsigned n_y = 1, unsigned n_z = 1) : uint3{n_x, n_y, n_z}
    {
    }
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    void *attrs;
    unsigned numAttrs;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments)
{
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's arguments hold 4 KiB");
    auto call = [&] { kernel(arguments...); };
    auto run_thread = [](const void *context) { (*(const decltype(call) *)context)(); };
    emulated_launch launch = {config->gridDim, config->blockDim,     run_thread,
                              &call,           __start_block_shared, __stop_block_shared};
    emulator_launch(&launch);
    return cudaSuccess;
}

static inline void __trap(int line = __builtin_LINE())
{
    emulator_fail("a thread trapped", line);
}

/* ---- Loads. Their cache hints change no value, but a card faults if they are not aligned. ---- */

template <class T> T __ldg(const T *address, int line = __builtin_LINE())
{
    if ((uintptr_t)address % sizeof(T) != 0)
        emulator_fail("a load is not aligned to its size", line);
    return *address;
}

template <class T> T __ldcs(const T *address, int line = __builtin_LINE())
{
    return __ldg(address, line);
}

#define __popc __builtin_popcount

/* ---- Packed compares: each part of the result is all ones if the two parts are equal. ---- */

static inline unsigned compare_parts(unsigned a, unsigned b, unsigned part_bits)
{
    unsigned equal = 0;
    for (unsigned part = (1U << part_bits) - 1; part; part <<= part_bits)
        equal |= (a ^ b) & part ? 0 : part;
    return equal;
}

static inline unsigned __vcmpeq2(unsigned a, unsigned b)
{
    return compare_parts(a, b, 16);
}

static inline unsigned __vcmpeq4(unsigned a, unsigned b)
{
    return compare_parts(a, b, 8);
}

/* ---- Blocks and warps ---- */

static inline void __syncthreads(int line = __builtin_LINE())
{
    emulator_barrier(line);
}

static inline unsigned __ballot_sync(unsigned mask, int predicate, int line = __builtin_LINE())
{
    return emulator_ballot(mask, predicate, line);
}

static inline int __any_sync(unsigned mask, int predicate, int line = __builtin_LINE())
{
    return emulator_ballot(mask, predicate, line) != 0;
}

/* A shuffle cuts the warp into groups of `width` threads. */
static inline unsigned first_lane_of_group(unsigned width, int line)
{
    if (width == 0 || WARP_THREADS % width != 0)
        emulator_fail("a shuffle's width is not a power of two up to 32", line);
    return emulator_lane() & ~(width - 1);
}

/* The source is counted within the caller's group, and wraps round it. */
template <class Integer>
Integer __shfl_sync(unsigned mask, Integer value, int source, int width = WARP_THREADS,
                    int line = __builtin_LINE())
{
    unsigned lane = first_lane_of_group(width, line) | (source & (width - 1));
    return (Integer)emulator_shuffle(mask, value | 0, lane, line); /* `|` refuses a float */
}

/* A thread may read an earlier group. For a later one it gets its own value. */
template <class Integer>
Integer __shfl_xor_sync(unsigned mask, Integer value, int lane_bits, int width = WARP_THREADS,
                        int line = __builtin_LINE())
{
    unsigned lane = (emulator_lane() ^ lane_bits) % WARP_THREADS;
    bool is_later = lane >= first_lane_of_group(width, line) + width;
    return __shfl_sync(mask, value, is_later ? emulator_lane() : lane, WARP_THREADS, line);
}
