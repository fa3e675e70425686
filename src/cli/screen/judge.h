/* judge.h: counting each read's hits, and finding the reads that have more than chance gives.
 *
 * A read such as AAAA... repeats one k-mer, so that one false positive makes all its keys hits.
 * Only distinct hits are independent, and only they count against chance. */
#pragma once

#include "base/thread.h"
#include "cli/reference.h"

enum { JUDGE_TABLED_KEYS = 1024 };

struct judge {
    const struct reference *reference;
    double chance;
    uint32_t min_hits[JUDGE_TABLED_KEYS]; /* by the number of keys */
    struct failure failure;               /* after which batches are left unanswered */
    pthread_mutex_t mutex;                /* whoever holds it keeps new batches waiting */
    struct desk *idle_desks;
};

/* Borrows `reference`. With a chance of 0, hits are only counted. */
void judge_init(struct judge *judge, const struct reference *reference, double chance);
void judge_free(struct judge *judge);

/* For keyfile_options.answer, with a judge as the context. Fills batch->counts, and sets a read's
 * bit in batch->record_answers if a read with no key in the filter would have as many distinct hits
 * with no more than the judge's chance. */
void judge_batch(void *context, struct key_batch *batch);
