/* simd.c: choosing the instruction set at run time. */
#include "filter/simd/simd.h"

const struct loops *const loops_all[] = {
#ifdef __x86_64__
    &loops_avx512,
    &loops_avx2,
#endif
    &loops_portable,
    NULL,
};

const struct loops *loops_fastest(void)
{
    const struct loops *const *loops = loops_all;
    while (loops[1] && !(*loops)->is_supported())
        loops++;
    return *loops;
}
