/* gpu.h: one card, the filters placed on it, and the launcher thread that serves them.
 *
 * Any thread may call. No CUDA type shows here; in a build without CUDA, gpu_open() fails. */
#pragma once

#include "base/rwlock.h"
#include "filter/filter.h"
#include "kernels/job.h"

enum gpu_memory { GPU_MEMORY_MIRROR, GPU_MEMORY_MANAGED, GPU_MEMORY_PINNED };

struct gpu_options {
    int device;
    enum gpu_memory memory;
    uint64_t card_bytes;       /* for filters; 0 is most of what the card has free */
    uint64_t slab_pool_bytes;  /* pinned memory for keys in flight */
    uint64_t min_filter_bytes; /* smaller filters stay on the CPU */
    bool quiet;                /* do not log which filters fail to fit */
    /* Called once, from the launcher, if a fault may have taken managed tables with it. */
    void (*on_tables_lost)(void *context);
    void *context;
};

struct gpu_stats {
    char device_name[128];
    enum gpu_memory memory; /* not what was asked for, if that does not suit the card */
    bool faulted;
    char fault[256];
    uint64_t n_launches, n_patched_lines;
    uint64_t card_used_bytes, card_limit_bytes, pinned_bytes;
};

struct gpu;

/* STATUS_GPU says in one line why there is no usable card. */
enum status gpu_open(const struct gpu_options *options, struct gpu **out);
void gpu_close(struct gpu *gpu); /* after every detach and every filter_free() of its tables */
void gpu_stats(struct gpu *gpu, struct gpu_stats *out);

/* ---- Filters ---- */

enum gpu_placement {
    PLACEMENT_CPU,
    PLACEMENT_MIRROR,
    PLACEMENT_MANAGED,
    PLACEMENT_PINNED,
    PLACEMENT_SIEVE,
};

struct gpu_filter;

const char *gpu_placement_name(enum gpu_placement placement);

/* Returns at once; the filter is placed and checked in the background. Borrows `filter` and the
 * `lock` that guards it until gpu_detach(). No write may run during the call. From then on even
 * reads need the lock: tables may move to managed memory, whose freeing waits for the card. */
enum status gpu_attach(struct gpu *gpu, struct filter *filter, struct rwlock *lock,
                       struct gpu_filter **out);

/* Call with the write lock still held, after every write, from any number of threads. Cannot
 * fail. */
void gpu_note_effects(struct gpu_filter *placed, struct bytes effects);

/* These two block, so hold no filter lock. After gpu_settle(), the placement reflects the filter
 * as it was at the call, and layers retired before it are no longer read. gpu_detach() needs every
 * slab that names the filter to be done. */
void gpu_settle(struct gpu_filter *placed);
void gpu_detach(struct gpu_filter *placed);

/* Lock-free hints: either may change at any time. */
enum gpu_placement gpu_placement(const struct gpu_filter *placed);
uint64_t gpu_card_bytes(const struct gpu_filter *placed);

/* Whether the host may fault on managed pages, and so wait for the card: work that an event loop
 * should leave to another thread. Lock-free; neither turns true while the filter's lock is held. */
bool gpu_write_may_stall(const struct gpu_filter *placed);
bool gpu_read_may_stall(const struct gpu_filter *placed);

/* ---- Lookups ---- */

enum {
    SLAB_KEYS = 32768,
    SLAB_SLACK_BYTES = 256, /* writable past the last key, for a read that runs over */
    SLAB_MAX_JOBS = 64,
    JOB_ALIGN_KEYS = 64,
};

enum job_outcome {
    JOB_UNANSWERED, /* not placed, behind or failed: the CPU must answer */
    JOB_ANSWERED,
    JOB_SIEVED, /* clear bits are final; the CPU must confirm the set ones */
    JOB_LOST,   /* the table itself may be gone: fail the request */
};

/* Keys for one filter. In a slab, they are a run of its words, and get the same run of its bits. */
struct gpu_job {
    struct gpu_filter *placed;  /* NULL is left unanswered */
    uint32_t first_key, n_keys; /* first_key is a multiple of JOB_ALIGN_KEYS */
    enum job_input input;
    enum job_place place;
    enum job_output output;
    enum job_outcome outcome;
};

/* `words` and `bits` stay readable by the host after a fault. */
struct gpu_slab {
    uint64_t *words;
    uint8_t *bits;
    struct gpu_job jobs[SLAB_MAX_JOBS];
    size_t n_jobs;
    void (*on_done)(struct gpu_slab *slab); /* called once, from the launcher: keep it short */
    void *owner;
    struct gpu_slab *next; /* for whoever holds the slab */
};

/* If it can, the slab last returned on this core, whose memory may still be cached; NULL if none is
 * free. */
struct gpu_slab *gpu_slab_take(struct gpu *gpu);
void gpu_slab_give(struct gpu *gpu, struct gpu_slab *slab);

/* Never blocks or fails. The answers reflect every write noted before this call. */
void gpu_submit(struct gpu *gpu, struct gpu_slab *slab);
void gpu_submit_and_wait(struct gpu *gpu, struct gpu_slab *slab); /* sets on_done and owner */
