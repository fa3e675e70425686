/* slab_pool.h: the pinned slabs that nobody holds. Any thread may take and give. */
#pragma once

#include <pthread.h>

#include "gpu/device/card.h"
#include "gpu/jobs/slab.h"

enum { N_SLAB_SHELVES = 64 };

struct slab_shelf {
    _Alignas(LINE_BYTES) pthread_mutex_t mutex;
    _Atomic(struct gpu_slab *) top;
};

struct slab_pool {
    struct pinned memory;
    struct gpu_slab *slabs;
    uint8_t *spare_bits;
    struct slab_shelf unused;
    struct slab_shelf shelves[N_SLAB_SHELVES]; /* by the core that gave the slab back */
};

/* Close it even on failure. */
enum status slab_pool_open(struct slab_pool *pool, struct card *card);
void slab_pool_close(struct slab_pool *pool, struct card *card);

struct gpu_slab *slab_pool_take(struct slab_pool *pool); /* NULL if none is free */
void slab_pool_give(struct slab_pool *pool, struct gpu_slab *slab);

void slab_abandon_bits(struct gpu_slab *slab); /* to a hung kernel, which might yet write them */
