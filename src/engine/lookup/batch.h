/* batch.h: one slab of words, with whose keys they are. Private to the batcher. */
#pragma once

#include "engine/lookup/batcher.h"

enum { BATCH_MAX_PARTS = 512 };

/* A run of one request's keys. */
struct batch_part {
    struct ticket ticket;
    uint32_t first_key, n_keys;
    uint32_t job;
};

struct batch {
    struct gpu_slab *slab;
    size_t max_bases;
    struct entry *entries[SLAB_MAX_JOBS]; /* of each job; retained unless there is a waiter */
    struct batch_part parts[BATCH_MAX_PARTS];
    size_t n_parts, n_keys;
    struct access *waiter;
    uint64_t started_ns;
    struct batcher *batcher;
    struct batch *next;
};

/* Makes the last job one for `lookup`, and returns where its next keys go. *max_keys is 0 if the
 * batch can take none. */
void *batch_open_job(struct batch *batch, const struct lookup *lookup, size_t *max_keys);
/* Points a job that has no keys yet at pinned ones, from `first_key` on. */
void batch_lend(struct batch *batch, const struct keys *keys, size_t first_key);
void batch_commit(struct batch *batch, const struct lookup *lookup, struct ticket ticket,
                  size_t n_keys);

/* Answers on the CPU what the card did not, delivers everything, and leaves the batch empty. */
void batch_finish(struct batch *batch, struct engine *engine, const struct batcher_hooks *hooks);
