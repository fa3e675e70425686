/* batch.h: one slab of words, with whose keys they are. Private to the batcher. */
#pragma once

#include "engine/lookup/batcher.h"

enum { BATCH_MAX_PARTS = 512 };

/* A run of one request's keys. */
struct batch_part {
    struct ticket ticket;
    uint32_t first_word, n_keys;
    uint32_t job;
};

struct batch {
    struct gpu_slab *slab;
    struct entry *entries[SLAB_MAX_JOBS]; /* of each job; retained unless there is a waiter */
    struct batch_part parts[BATCH_MAX_PARTS];
    size_t n_parts, n_keys;
    struct access *waiter;
    uint64_t started_ns;
    struct batcher *batcher;
    struct batch *next;
};

/* Makes the last job one for `lookup`, and returns how many words of the slab are then taken:
 * SLAB_KEYS if the batch is full. */
size_t batch_open_job(struct batch *batch, const struct lookup *lookup);
void batch_commit(struct batch *batch, struct ticket ticket, size_t n_keys);

/* Answers on the CPU what the card did not, delivers everything, and leaves the batch empty. */
void batch_finish(struct batch *batch, struct engine *engine, const struct batcher_hooks *hooks);
