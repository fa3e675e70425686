/* groups.c: the conditional add, one group at a time where the layout has no faster way. */
#include "filter/groups.h"

#include <stdlib.h>

#include "filter/change.h"
#include "filter/chunk.h"
#include "filter/group_rule.h"

enum { PLAIN_STEP_KEYS = 4096 };

unsigned filter_receipt_keys(double error_rate)
{
    unsigned n_keys = 1;
    double chance = error_rate;
    for (; chance > 0x1p-39 && n_keys < RECEIPT_MAX_KEYS; n_keys++)
        chance *= error_rate;
    return n_keys;
}

static size_t count_absent(const struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    size_t n_present = 0;
    for (size_t at = 0; at < n_keys; at += CHUNK_KEYS) {
        uint8_t present[CHUNK_KEYS / 8];
        size_t n_chunk = min_u64(n_keys - at, CHUNK_KEYS);
        filter_query(filter, digests + at, n_chunk, present);
        n_present += bitmap_count(present, 0, n_chunk);
    }
    return n_keys - n_present;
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

static enum status add_group(struct filter *filter, struct group_run *run, struct buffer *effects)
{
    size_t group = run->add.n_applied, n_keys = run_n_keys(run, group, group + 1);
    uint64_t receipt[RECEIPT_MAX_KEYS];
    size_t n_receipt = run_receipt(run, group, receipt);
    size_t n_absent = count_absent(filter, run->add.digests, n_keys);
    bool wanted =
        run_judge(run, group, n_absent, n_absent ? 0 : count_absent(filter, receipt, n_receipt));
    /* What a window reports as added, it must remember for a whole window from now. */
    wanted |= filter->spec->window_ms != 0 && bitmap_get(run->add.added, group);
    enum status status =
        wanted ? add_with_receipt(filter, run->add.digests, n_keys, receipt, n_receipt, effects)
               : STATUS_OK;
    if (status == STATUS_OK)
        run_advance(run, group + 1);
    else
        bitmap_put(run->add.added, group, false);
    return status;
}

enum status filter_add_some_groups(struct filter *filter, struct group_add *add,
                                   struct buffer *effects)
{
    if (filter->more->frozen)
        return fail_with(STATUS_WRONG_KIND, "an imported filter takes no conditional adds");
    struct group_run run = {
        *add, .n_receipt = add->receipts ? filter_receipt_keys(filter->spec->error_rate) : 0};
    enum status status = filter_check_adds(filter->spec->kind);
    if (filter->more->layout->add_groups) {
        struct change change = {.filter = filter, .effects = effects};
        filter->more->layout->add_groups(&change, &run);
        change_finish(&change);
    }
    if (run.add.n_applied == add->n_applied && add->n_applied < add->n_groups) {
        size_t end = max_u64(run_end_within(&run, PLAIN_STEP_KEYS), add->n_applied + 1);
        while (status == STATUS_OK && run.add.n_applied < end)
            status = add_group(filter, &run, effects);
    }
    *add = run.add;
    return status;
}

enum status filter_add_groups(struct filter *filter, struct group_add *add, struct buffer *effects)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && add->n_applied < add->n_groups)
        status = filter_add_some_groups(filter, add, effects);
    return status;
}
