/* word_digest.h: XXH3-64, seed 0, of an 8-byte key. C and CUDA both compile this.
 *
 * xxHash's own header has no device code, and compilers do not vectorise it. A test holds this to
 * the library's answers. */
#pragma once

#include "base/mix.h"

HOST_DEVICE uint64_t word_rotate(uint64_t word, unsigned n_bits)
{
    return word << n_bits | word >> (64 - n_bits);
}

HOST_DEVICE uint64_t word_digest(uint64_t key)
{
    const uint64_t secret = UINT64_C(0xC73AB174C5ECD5A2), prime = UINT64_C(0x9FB21C651E98DF25);
    uint64_t hash = word_rotate(key, 32) ^ secret;
    hash = (hash ^ word_rotate(hash, 49) ^ word_rotate(hash, 24)) * prime;
    hash = (hash ^ ((hash >> 35) + sizeof key)) * prime;
    return hash ^ hash >> 28;
}
