/* launch.h: one launch: the slabs that it answers, and the filters that it holds. Launcher only. */
#pragma once

#include "gpu/copy/placer.h"
#include "gpu/jobs/slab_pool.h"

/* Oldest first. */
struct slab_queue {
    struct gpu_slab *first, *last;
};

static inline void slab_queue_append(struct slab_queue *queue, struct gpu_slab *slab)
{
    slab->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = slab;
    queue->last = slab;
}

/* NULL if it is empty. */
static inline struct gpu_slab *slab_queue_take(struct slab_queue *queue)
{
    struct gpu_slab *slab = queue->first;
    if (slab)
        queue->first = slab->next;
    return slab;
}

struct hold {
    struct gpu_filter *placed;
    uint64_t n_writes; /* the copy's, as the launch began */
    bool patches;      /* so the copy takes no guest */
};

struct run_list {
    struct lookup_run runs[LOOKUP_MAX_RUNS];
    unsigned n_runs;
};

struct launch {
    const struct pinned *slab_memory;
    struct placer *placer;
    struct card_queue queue;
    uint64_t serial, start_ns;
    bool in_flight;
    struct slab_queue slabs;
    struct run_list words, bases; /* each for its own kernel */
    struct hold held[LOOKUP_MAX_RUNS];
    unsigned n_held;
};

static inline unsigned launch_n_runs(const struct launch *launch)
{
    return launch->words.n_runs + launch->bases.n_runs;
}

/* Takes from `waiting` as many slabs as fit and need not be deferred, and puts their filters'
 * dirty lines in the queue's patch. Slabs that need no kernel go straight to `done`. */
void launch_fill(struct launch *launch, struct slab_queue *waiting, struct slab_queue *done);

/* Once the card is through with it: lets go of its filters, and moves its slabs to `done`. */
void launch_release(struct launch *launch, struct slab_queue *done);
