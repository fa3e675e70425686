/* groups.c: the conditional add. */
#include "filter/groups.h"

#include <stdlib.h>

#include "base/bitmap.h"
#include "filter/chunk.h"
#include "filter/group_rule.h"

unsigned filter_receipt_keys(double error_rate)
{
    unsigned n_keys = 1;
    double chance = error_rate;
    for (; chance > 0x1p-39 && n_keys < RECEIPT_MAX_KEYS; n_keys++)
        chance *= error_rate;
    return n_keys;
}

static size_t count_present(const struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    size_t n_present = 0;
    for (size_t at = 0; at < n_keys; at += CHUNK_KEYS) {
        uint8_t present[CHUNK_KEYS / 8];
        size_t n_chunk = min_u64(n_keys - at, CHUNK_KEYS);
        filter_query(filter, digests + at, n_chunk, present);
        n_present += bitmap_count(present, 0, n_chunk);
    }
    return n_present;
}

/* The part of a refused group that was left in the filter would later make the rest look seen. */
static enum status add_with_receipt(struct filter *filter, const uint64_t *digests, size_t n_keys,
                                    const uint64_t *receipt, size_t n_receipt,
                                    struct buffer *effects)
{
    uint64_t few[CHUNK_KEYS];
    size_t n_all = n_keys + n_receipt, n_copied = n_receipt > 0 ? n_all : 0;
    size_t size_bytes = n_copied * sizeof *digests + bitmap_bytes(n_all);
    uint64_t *all = size_bytes <= sizeof few ? few : malloc(size_bytes);
    if (!all)
        return fail_no_memory();
    if (n_receipt > 0) {
        memcpy(mempcpy(all, digests, n_keys * sizeof *all), receipt, n_receipt * sizeof *all);
        digests = all;
    }
    enum status status =
        filter_add_whole(filter, digests, n_all, (uint8_t *)(all + n_copied), effects);
    if (all != few)
        free(all);
    return status;
}

/* For any filter, and any group. */
static enum status add_group(struct filter *filter, struct group_add *add, const uint64_t *digests,
                             size_t n_receipt, struct buffer *effects)
{
    size_t group = add->n_applied, n_keys = group_n_keys(add, group, group + 1);
    uint64_t receipt[RECEIPT_MAX_KEYS];
    n_receipt = n_keys > 0 ? n_receipt : 0;
    group_receipt(add, group, n_receipt, receipt);
    size_t n_hits = count_present(filter, digests, n_keys);
    bool wanted = group_is_wanted(n_hits, n_keys, add->max_seen_share);
    bool is_repeat = !wanted && n_hits == n_keys && n_receipt > 0 &&
                     count_present(filter, receipt, n_receipt) == n_receipt;
    /* Whatever a window reports as added, it must remember for a whole window from now. */
    if (wanted || (is_repeat && filter->spec.window_ms != 0)) {
        enum status status = add_with_receipt(filter, digests, n_keys, receipt, n_receipt, effects);
        if (status != STATUS_OK)
            return status;
    }
    group_put_hits(add, group, n_hits);
    bitmap_put(add->added, add->n_applied++, wanted || is_repeat);
    return STATUS_OK;
}

enum status filter_add_groups(struct filter *filter, struct group_add *add, struct buffer *effects)
{
    size_t first = add->n_applied;
    size_t n_receipt = add->receipts ? filter_receipt_keys(filter->spec.error_rate) : 0;
    enum status status = filter_check_adds(filter->spec.kind);
    while (status == STATUS_OK && add->n_applied < add->n_groups)
        status = add_group(filter, add, add->digests + group_n_keys(add, first, add->n_applied),
                           n_receipt, effects);
    return status;
}
