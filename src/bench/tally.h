/* tally.h: what a load got done, with its latencies to within 1%. */
#pragma once

#include "base/bytes.h"

enum { TALLY_STEP_BITS = 6, TALLY_BUCKETS = (65 - TALLY_STEP_BITS) << TALLY_STEP_BITS };

struct tally {
    uint64_t n_requests, n_keys, text_bytes;
    uint64_t elapsed_ns; /* from the start to the last reply */
    uint64_t cpu_ns;     /* of the load's own threads */
    uint64_t latencies[TALLY_BUCKETS];
};

/* Each doubling of the latency is split in 64 steps. */
static inline void tally_request(struct tally *tally, uint64_t n_keys, uint64_t latency_ns)
{
    int shift = 63 - TALLY_STEP_BITS - __builtin_clzll(latency_ns | 1 << TALLY_STEP_BITS);
    tally->latencies[((size_t)shift << TALLY_STEP_BITS) + (latency_ns >> shift)]++;
    tally->n_requests++;
    tally->n_keys += n_keys;
}

static inline void tally_merge(struct tally *total, const struct tally *part)
{
    total->n_requests += part->n_requests;
    total->n_keys += part->n_keys;
    total->text_bytes += part->text_bytes;
    total->elapsed_ns = max_u64(total->elapsed_ns, part->elapsed_ns);
    total->cpu_ns += part->cpu_ns;
    for (size_t i = 0; i < TALLY_BUCKETS; i++)
        total->latencies[i] += part->latencies[i];
}

static inline double tally_keys_per_s(const struct tally *tally)
{
    return (double)tally->n_keys * 1e9 / (double)max_u64(tally->elapsed_ns, 1);
}

/* The latency that `share` of the requests did not pass. */
static inline double tally_latency_us(const struct tally *tally, double share)
{
    size_t bucket = 0;
    uint64_t n_within = tally->latencies[0];
    while ((double)n_within < share * (double)tally->n_requests)
        n_within += tally->latencies[++bucket];
    size_t shift = max_u64(bucket >> TALLY_STEP_BITS, 1) - 1;
    double steps = (double)(bucket - (shift << TALLY_STEP_BITS)) + 0.5;
    return steps * (double)(UINT64_C(1) << shift) / 1e3;
}
