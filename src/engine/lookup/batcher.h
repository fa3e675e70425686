/* batcher.h: one thread's lookups, pooled into slabs and answered by the GPU or the CPU.
 *
 * Every lookup goes this way. Only the owning thread may call. It adds keys, flushes before it
 * sleeps, and gets the answers through a hook, in runs, in any order, during any call. Those that
 * lost tables may have spoiled are withheld. */
#pragma once

#include "engine/lookup/lookup.h"

/* The owner's name for a run of keys. */
struct ticket {
    void *owner;
    uint64_t request;
    size_t first_key; /* within the request */
};

#define BATCHER_TABLE_LOST "a GPU fault may have destroyed this filter's managed memory"

struct batcher_hooks {
    void (*wake)(void *context); /* from another thread: batcher_collect() has work; may be NULL */
    void (*deliver)(struct ticket ticket, struct answers answers); /* must not call the batcher */
    void *context;
};

struct batcher;

enum status batcher_new(struct engine *engine, enum engine_choice choice,
                        struct batcher_hooks hooks, struct batcher **out);
void batcher_free(struct batcher *batcher); /* drains first; NULL is fine */

/* `keys` are all of the lookup's keys, or a run of them. Bases come as keys of one byte. */
void batcher_add(struct batcher *batcher, const struct lookup *lookup, const struct keys *keys,
                 struct ticket ticket);

/* The same in two steps, for an owner that writes the words or bases in place. The room holds
 * *max_keys and SLAB_SLACK_BYTES more, and is valid until the next call. */
void *batcher_room(struct batcher *batcher, const struct lookup *lookup, size_t *max_keys);
void batcher_commit(struct batcher *batcher, const struct lookup *lookup, struct ticket ticket,
                    size_t n_keys);

void batcher_flush(struct batcher *batcher);   /* answers or launches all that was added */
bool batcher_collect(struct batcher *batcher); /* delivers what the GPU has finished, if any */
void batcher_drain(struct batcher *batcher);   /* flushes, and blocks until all is delivered */

/* Whether answers are due so soon that the owner should poll for them. Waking a sleeping thread
 * takes the launcher, which serves every thread, longer than a launch. */
bool batcher_expects_answers(const struct batcher *batcher);

/* Whether the GPU is insisted on and has enough to do. An owner that never waits should then hold
 * keys back until it gets answers: those that find no slab go to the CPU. */
bool batcher_is_backed_up(const struct batcher *batcher);
