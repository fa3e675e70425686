/* checksum.c: XXH3-64. It has a file to itself so that the fuzzers can link a constant instead. */
#include "store/checksum.h"

#include <xxhash.h>
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* the same sums, with the widest vectors that the CPU has */
#endif

uint64_t checksum(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}
