/* batcher.h: one thread's lookups, pooled into slabs and answered by the GPU or the CPU.
 *
 * Only the owning thread may call. It adds keys, flushes before it sleeps, and gets the answers
 * through a hook, in runs, in any order, during any call. */
#pragma once

#include "engine/engine.h"

/* The owner's name for a run of keys. */
struct ticket {
    void *owner;
    uint64_t request;
    size_t first_key; /* within the request */
};

struct answers {
    const uint8_t *bitmap; /* NULL if the table went with a GPU fault */
    size_t first_bit, n_keys;
};

#define BATCHER_TABLE_LOST "a GPU fault may have destroyed this filter's managed memory"

struct batcher_hooks {
    void (*wake)(void *context); /* from another thread: batcher_collect() has work; may be NULL */
    void (*deliver)(struct ticket ticket, struct answers answers); /* must not call the batcher */
    void *context;
};

/* What a request asks of which filter. */
struct lookup {
    struct entry *entry;
    struct key_format format;
    size_t n_keys;
    bool needs_hashing; /* its words are 8-byte keys, not digests */
    bool arrives_as_words;
    bool is_quick; /* added under quick_begin(); the same for all of one batcher's lookups */
};

/* Checks the keys against the filter's format. Borrows `entry`. */
enum status lookup_prepare(struct entry *entry, const struct keys *keys, struct lookup *out);

struct batcher;

enum status batcher_new(struct engine *engine, enum engine_choice choice,
                        struct batcher_hooks hooks, struct batcher **out);
void batcher_free(struct batcher *batcher); /* drains first; NULL is fine */

/* `keys` are all of the lookup's keys, or a run of them. */
void batcher_add(struct batcher *batcher, const struct lookup *lookup, const struct keys *keys,
                 struct ticket ticket);

/* The same in two steps, for an owner that writes the words in place. The room holds *max_keys
 * words and SLAB_SLACK_BYTES more, and is valid until the next call. */
uint64_t *batcher_room(struct batcher *batcher, const struct lookup *lookup, size_t *max_keys);
void batcher_commit(struct batcher *batcher, struct ticket ticket, size_t n_keys);

void batcher_flush(struct batcher *batcher);   /* answers or launches all that was added */
bool batcher_collect(struct batcher *batcher); /* delivers what the GPU has finished, if any */

/* Whether answers are due so soon that the owner should poll for them. Waking a sleeping thread
 * takes the launcher, which serves every thread, longer than a launch. */
bool batcher_expects_answers(const struct batcher *batcher);
