/* records.h: the conditional add of records, which the filter's key type cuts. Any thread. */
#pragma once

#include "engine/access.h"

struct record_add {
    const struct keys *records;
    double max_seen_share;
    const void *receipts;  /* a uint64 for each record, or NULL */
    struct budget *budget; /* for the digests of a slice, or of the largest record */

    uint8_t *added; /* a bitmap */
    void *counts;   /* as in engine_query_records() */
    size_t n_applied;
};

/* As engine_add_groups(), with a group for each record. They are cut while no lock is held.
 *
 * With a share of 1, bases that are too many for a group go in piece by piece, with no receipt.
 * Their hits include the repeats among them, and a failure leaves the earlier pieces in. */
enum status engine_add_records(struct access *access, struct entry *entry, struct record_add *add);
