/* options.h: what is asked of a card. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum gpu_memory { GPU_MEMORY_MIRROR, GPU_MEMORY_MANAGED, GPU_MEMORY_PINNED };

struct gpu_options {
    int device;
    enum gpu_memory memory;
    uint64_t card_bytes;       /* for filters; 0 is most of what the card has free */
    uint64_t slab_pool_bytes;  /* pinned memory for keys in flight */
    uint64_t min_filter_bytes; /* smaller filters stay on the CPU */
    bool quiet;                /* do not log which filters fail to fit */
    /* Called once, from a thread of this module, if a fault may have taken managed tables with it.
     * No job is lost until it has returned. */
    void (*on_tables_lost)(void *context);
    void *context;
};
