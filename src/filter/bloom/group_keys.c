/* group_keys.c: putting receipts among the keys, and leaving out what older layers have. */
#include "filter/bloom/group_keys.h"

#include "filter/chunk.h"

static void drop_older(struct group_keys *groups, const struct filter *filter, size_t n_ends)
{
    uint64_t *keys = groups->keys;
    struct chunk_bits found = {0};
    size_t at = 0, n_kept = 0;
    for (size_t i = 0; i < n_ends; i++) {
        for (; at < groups->ends[i]; at++) {
            if (at % CHUNK_KEYS == 0)
                chunk_query_generation(filter, false, keys + at,
                                       min_u64(groups->n_keys - at, CHUNK_KEYS), &found);
            keys[n_kept] = keys[at];
            n_kept += !bitmap_get((const uint8_t *)found.words, at % CHUNK_KEYS);
        }
        groups->ends[i] = (uint32_t)n_kept;
    }
    groups->n_keys = n_kept;
}

void group_keys_gather(struct group_keys *groups, const struct filter *filter)
{
    const struct group_run run = groups->run;
    const uint64_t *digests = run.add.digests;
    uint32_t *ends = groups->ends;
    size_t at = 0;
    for (size_t group = run.add.n_applied; group < run.add.n_groups; group++) {
        size_t n_keys = run_n_keys(&run, group, group + 1);
        if (run.n_receipt > 0 && n_keys > 0) {
            memcpy(groups->keys + at, digests, n_keys * sizeof *digests);
            digests += n_keys;
        }
        *ends++ = (uint32_t)(at += n_keys);
        *ends++ = (uint32_t)(at += run_receipt(&run, group, groups->keys + at));
    }
    if (run.n_receipt == 0 && at > 0)
        memcpy(groups->keys, digests, at * sizeof *digests);
    groups->n_keys = at;
    if (filter->n_layers > 1)
        drop_older(groups, filter, (size_t)(ends - groups->ends));
}
