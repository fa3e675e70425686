/* group_rule.h: what every path of the conditional add reads and decides. For src/filter only. */
#pragma once

#include "filter/groups.h"

static inline size_t group_first_key(const struct group_add *add, size_t group)
{
    return load_u32((const char *)add->offsets + group * sizeof(uint32_t));
}

static inline size_t group_n_keys(const struct group_add *add, size_t first, size_t end)
{
    return group_first_key(add, end) - group_first_key(add, first);
}

/* The quotient rounds as the share's decimal did; 0.57 * 100 would fall short of 57. */
static inline bool group_is_wanted(size_t n_hits, size_t n_keys, double max_seen_share)
{
    return n_hits == 0 || (double)n_hits / (double)n_keys <= max_seen_share;
}

static inline void group_put_hits(const struct group_add *add, size_t group, size_t n_hits)
{
    store_u32((char *)add->hits + group * sizeof(uint32_t), (uint32_t)n_hits);
}

/* Stored filters depend on every bit. */
static inline void group_receipt(const struct group_add *add, size_t group, size_t n_keys,
                                 uint64_t *digests)
{
    for (size_t i = 0; i < n_keys; i++) {
        uint64_t receipt = load_u64((const char *)add->receipts + group * sizeof receipt);
        digests[i] = mix64((mix64(receipt) ^ UINT64_C(0x7374706965636572)) + i * MIX_GOLDEN);
    }
}
