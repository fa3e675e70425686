/* seen.h: the filter of a job, whether it is in a file, on a server, or only in memory.
 *
 * Only the thread that opened it may call, except for seen_screen(). */
#pragma once

#include "cli/dedup/job.h"
#include "cli/reference.h"

struct seen {
    const struct dedup_settings *settings;
    struct invocation *call;
    const char *name; /* for messages */
    struct key_format format;

    struct filter *filter;      /* a local one that takes adds */
    struct reference reference; /* or else any other */
    struct remote_target target;
    struct filterd_client *client; /* NULL without a server */

    struct disk_file lock;
    uint64_t n_saved_keys, next_save_ns;
};

/* Makes the filter if there is none, for about `text_bytes`. Call seen_close() whatever follows. */
enum status seen_open(struct seen *seen, struct invocation *call, uint64_t text_bytes);
void seen_close(struct seen *seen);

/* Judging's share of the work. It always leaves a thread for the rest. */
static inline unsigned seen_judging_threads(const struct dedup_settings *settings)
{
    return settings->n_threads * 9 / 16;
}

/* Both give the verdicts. The first adds what it keeps, and needs receipts, and keys if there is a
 * `filter`. The second adds nothing, and any thread may call it: each has a *client of its own,
 * which starts as NULL and is the caller's to close. */
enum status seen_judge(struct seen *seen, struct batch *batch);
enum status seen_screen(const struct seen *seen, struct filterd_client **client,
                        struct batch *batch);

/* How much of a batch for seen_judge() is in the filter already, by n-grams. */
enum status seen_share(struct seen *seen, struct batch *batch, double *share);

/* Plain keys; not with --read-only. `bits` is a bitmap for them, and scratch space for an add. */
enum status seen_query(struct seen *seen, const uint64_t *digests, size_t n_keys, uint8_t *bits);
enum status seen_add(struct seen *seen, const uint64_t *digests, size_t n_keys, uint8_t *bits);

bool seen_wants_checkpoint(const struct seen *seen);
enum status seen_checkpoint(struct seen *seen); /* saves a filter file, and goes on with it */
enum status seen_finish(struct seen *seen);     /* saves it, and reports the fill and the rate */
