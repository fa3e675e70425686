/* simd.c: choosing the instruction set at run time. */
#include "filter/simd/simd.h"

const struct simd *const simd_all[] = {
#ifdef __x86_64__
    &simd_avx512,
    &simd_avx2,
#endif
    &simd_portable,
    NULL,
};

const struct simd *simd_fastest(void)
{
    const struct simd *const *simd = simd_all;
    while (simd[1] && !(*simd)->is_supported())
        simd++;
    return *simd;
}
