/* exhaustive.cuh: device switches that do not compile unless they have a case for every value.
 *
 * nvcc has no such check, and hides device code from the host's compiler, which has. So a function
 * that switches is compiled for the host too, where it never runs, without its device calls. */
#pragma once

#pragma GCC diagnostic error "-Wswitch"
#pragma GCC diagnostic error "-Wswitch-enum" /* a default excuses nothing */

#define EXHAUSTIVE __host__ __device__ inline

#if defined __CUDACC__ && !defined __CUDA_ARCH__
#define ON_CARD(call) false
#else
#define ON_CARD(call) (call)
#endif

/* For a value outside its enum. The launch fails, and so the CPU answers. */
static __device__ bool fault()
{
    __trap();
    return true;
}
