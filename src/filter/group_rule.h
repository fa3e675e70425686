/* group_rule.h: what every path of the conditional add reads and decides. For src/filter only. */
#pragma once

#include "base/bitmap.h"
#include "filter/groups.h"

/* The next groups of an add. */
struct group_run {
    struct group_add add; /* from its n_applied to its n_groups */
    size_t n_receipt;     /* keys in a receipt, or 0 */
    size_t first_bit;     /* the group that bit 0 of add.added stands for */
};

static inline size_t run_n_keys(const struct group_run *run, size_t first, size_t end)
{
    const char *offsets = run->add.offsets;
    return load_u32(offsets + end * sizeof(uint32_t)) -
           load_u32(offsets + first * sizeof(uint32_t));
}

/* No less than the groups before `end`, nor than their keys with those of their receipts. */
static inline size_t run_weight(const struct group_run *run, size_t end)
{
    size_t first = run->add.n_applied;
    return run_n_keys(run, first, end) + (end - first) * max_u64(run->n_receipt, 1);
}

/* The end of as many groups as have at most that weight, which may be none. */
static inline size_t run_end_within(const struct group_run *run, size_t max_weight)
{
    size_t low = run->add.n_applied, high = run->add.n_groups;
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (run_weight(run, middle) <= max_weight)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static inline void run_advance(struct group_run *run, size_t end)
{
    run->add.digests += run_n_keys(run, run->add.n_applied, end);
    run->add.n_applied = end;
}

/* Returns how many digests it made. Stored filters depend on every bit of them. */
static inline size_t run_receipt(const struct group_run *run, size_t group, uint64_t *digests)
{
    size_t n_keys = run->n_receipt;
    if (n_keys == 0 || run_n_keys(run, group, group + 1) == 0)
        return 0;
    uint64_t receipt = load_u64((const char *)run->add.receipts + group * sizeof receipt);
    uint64_t seed = mix64(receipt) ^ UINT64_C(0x7374706965636572);
    for (size_t i = 0; i < n_keys; i++)
        digests[i] = mix64(seed + i * MIX_GOLDEN);
    return n_keys;
}

/* Writes the group's answers, from how many of its keys and of its receipt's the filter lacks, and
 * says whether to add it. */
static inline bool run_judge(const struct group_run *run, size_t group, size_t n_absent,
                             size_t n_receipt_absent)
{
    uint32_t n_keys = (uint32_t)run_n_keys(run, group, group + 1);
    uint32_t n_hits = n_keys - (uint32_t)n_absent;
    /* The quotient rounds as the share's decimal did; 0.57 * 100 would fall short of 57. */
    bool wanted = (double)n_hits / (n_keys + (n_keys == 0)) <= run->add.max_seen_share;
    bool is_repeat = run->n_receipt > 0 && n_absent + n_receipt_absent == 0;
    store_u32((char *)run->add.hits + group * sizeof n_hits, n_hits);
    bitmap_put(run->add.added, group - run->first_bit, wanted | is_repeat);
    return wanted & !is_repeat; /* a cuckoo filter would store more copies */
}
