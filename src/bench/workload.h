/* workload.h: the requests of one load, and the answers that they must get.
 *
 * Lookups are made beforehand and sent round and round. Writes need new keys every time, so each
 * request in flight has a batch that is written over. */
#pragma once

#include "bench/setup.h"
#include "bench/synthetic.h"
#include "client/channel.h"

/* A conditional add's copies are of these few groups, each of which must be added only once. */
enum { N_POPULAR_GROUPS = 16384 };

#define MAX_SEEN_SHARE 0.8

struct request_batch {
    struct filterd_keys keys; /* for records, the offsets are of groups */
    struct buffer encoded;    /* the whole request, unless it is packed */
    size_t encoded_stride;    /* what its last key takes of it */
    uint32_t *group_offsets;  /* if the cell has groups */
    uint64_t first_index;     /* of a write's keys */

    /* Lookups. Both bitmaps are padded to whole words. */
    uint8_t *expected;         /* the CPU's answers; for a filter in another process, the members */
    _Atomic uint64_t *extra;   /* bits that were answered set and not expected */
    uint32_t *expected_counts; /* the reply that `expected` makes, if the cell has groups */
    size_t n_members;
    atomic_bool was_answered;
};

enum checking {
    CHECK_NOTHING,
    CHECK_EXACT,
    CHECK_AT_LEAST, /* the filter is unknown or changing, so extra bits are judged afterwards */
};

struct workload {
    /* Set by the caller. */
    struct cell cell;
    const struct target *target;
    struct key_range range;   /* the members to look up, or the keys to write, in order */
    uint64_t n_distinct_keys; /* lookups get about this many */
    double copied_share;      /* of the range's groups: they stand for popular ones */
    enum checking checking;

    struct request_batch *batches;
    size_t n_batches;
    void *arena;
    uint64_t arena_bytes;
    bool is_pinned;
    _Atomic uint64_t n_claimed[TARGET_MAX_PORTS]; /* writes: keys of the range, by server */
    _Atomic uint64_t n_added, n_not_new;
    atomic_bool was_popular_sent[N_POPULAR_GROUPS];
    _Atomic uint8_t n_popular_adds[N_POPULAR_GROUPS];
    double false_positive_rate; /* once concluded: over the distinct absent keys asked, or NAN */
};

/* Whatever the status, call workload_free(). */
enum status workload_make(struct workload *workload);
void workload_free(struct workload *workload);

/* Writes the next keys for the server at this index of `ports`; false if none are left. */
bool workload_claim(struct workload *workload, size_t port_index, struct request_batch *batch);
struct key_range workload_written(const struct workload *workload); /* to every server */

/* Which popular group the one with this key stands for; N_POPULAR_GROUPS if none. */
size_t workload_popular_group(const struct workload *workload, uint64_t index);

/* Borrows the batch until it is sent. */
void workload_queue(const struct workload *workload, const struct request_batch *batch,
                    struct channel *channel);

/* For calls into the engine. */
struct keys request_batch_keys(const struct request_batch *batch);

static inline size_t request_batch_n_groups(const struct cell *cell,
                                            const struct request_batch *batch)
{
    return divide_up(batch->keys.n_keys, keys_a_group(cell->shape));
}

static inline size_t request_batch_text_bytes(const struct cell *cell,
                                              const struct request_batch *batch)
{
    return cell_has_records(cell) ? batch->keys.offsets[request_batch_n_groups(cell, batch)] : 0;
}

/* The CPU's answers, now, for the batch of this index; `present` has room for them. */
void workload_ask_cpu(const struct workload *workload, size_t index, uint8_t *present);
