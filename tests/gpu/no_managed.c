/* no_managed.c: takes the place of cudaMallocManaged(), so that no test reaches it by mistake. */
#include <stdio.h>
#include <stdlib.h>

int refuse_managed(void **address, size_t size, unsigned flags) __asm__("__wrap_cudaMallocManaged");

int refuse_managed(void **address, size_t size, unsigned flags)
{
    (void)address;
    (void)flags;
    fprintf(stderr, "%zu bytes of managed memory need -DFILTERD_TEST_MANAGED=ON\n", size);
    abort();
}
