/* lookup_stats.h: counts of lookups, for the whole engine and for one filter. Any thread. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { HISTOGRAM_BUCKETS = 32 };

/* Bucket i counts values in (2^(i-1), 2^i]; the last also counts all above. */
struct histogram {
    _Atomic uint64_t buckets[HISTOGRAM_BUCKETS];
    _Atomic uint64_t sum;
};

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
    size_t bucket = value <= 1 ? 0 : 64 - (size_t)__builtin_clzll(value - 1);
    bucket = bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
    atomic_fetch_add_explicit(&histogram->buckets[bucket], 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&histogram->sum, value, memory_order_relaxed);
}

/* A batch is the keys for one filter that went to the CPU or the GPU together. */
struct batch_stats {
    struct histogram keys; /* its sum is the keys answered */
    struct histogram latency_ns;
};

struct lookup_stats {
    struct batch_stats cpu, gpu;
};

struct sieve_stats {
    _Atomic uint64_t n_asked, n_passed; /* keys that the sieve saw, and passed on to the host */
    _Atomic uint32_t recent_present_permille; /* on either engine: says if sieving pays */
};
