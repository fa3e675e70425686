/* state.h: what the launcher, the placer and their callers share. Private to this module. */
#pragma once

#include "gpu/copy/card_copy.h"

enum { N_SLAB_SHELVES = 64 };

struct slab_shelf {
    _Alignas(LINE_BYTES) pthread_mutex_t mutex;
    _Atomic(struct gpu_slab *) top;
};

struct slab_pool {
    struct pinned memory;
    struct gpu_slab *slabs;
    struct slab_shelf unused;
    struct slab_shelf shelves[N_SLAB_SHELVES]; /* by the core that gave the slab back */
};

struct gpu {
    struct gpu_options options;
    struct card card;
    struct managed managed;
    struct slab_pool pool;
    struct launcher *launcher;
    struct placer *placer;

    atomic_flag failing;  /* the first thread to set it describes the fault */
    _Atomic bool faulted; /* for good; the next two are then valid */
    bool tables_lost;
    char fault[256];
    _Alignas(LINE_BYTES) _Atomic uint64_t n_launches; /* apart from what every lookup reads */
    _Atomic uint64_t n_patched_lines;
};

/* What a launch can do for a filter. */
enum readiness { READY, DEFERRED, REFUSED };

struct gpu_filter {
    struct card_claim claim; /* first, since the placer's list of claims is its list of filters */
    struct gpu *gpu;
    struct card_copy copy;
    _Atomic enum gpu_placement placement;
    _Atomic uint64_t card_bytes;

    /* Writers'. */
    pthread_mutex_t noting;
    size_t n_layers;
    uint64_t newest_serial;

    /* Signals to the placer. */
    _Atomic uint64_t size_bytes; /* of all its layers */
    _Atomic bool listed;         /* it is large enough to have a claim */
    _Atomic bool reshaped;       /* its layers changed */
    _Atomic bool behind;         /* writes left it withdrawn */
    _Atomic bool wanted;         /* someone waits for it to catch up */
    _Atomic bool leaving;
    _Atomic uint64_t written_ns; /* when it was last written while behind */

    /* The placer's. */
    _Atomic uint64_t rests_until_ns; /* lookups do not ask it to catch up before then */
    bool needs_reshaping, announced;

    /* The launcher's. */
    uint64_t launch_serial; /* the launch that `readiness` is for */
    enum readiness readiness;
    uint64_t deferred_ns;       /* since when it has been deferred, or 0 */
    uint64_t n_launched_writes; /* the copy's count, as its latest launch began */
};

/* gpu.c: gives up on the card, for the reason in the status message. Any thread. */
void gpu_fail(struct gpu *gpu);

/* slabs.c */
enum status slab_pool_open(struct slab_pool *pool, struct card *card, uint64_t size_bytes);
void slab_pool_close(struct slab_pool *pool, struct card *card);
void slab_abandon_bits(struct gpu_slab *slab); /* to a hung kernel, which might yet write them */

/* launcher.c */
enum status launcher_new(struct gpu *gpu); /* sets gpu->launcher, to be freed even on failure */
enum status launcher_start(struct launcher *launcher);
void launcher_wake(struct launcher *launcher);
void launcher_stop(struct launcher *launcher); /* NULL is fine for these two */
void launcher_free(struct launcher *launcher);

/* placer.c */
enum status placer_new(struct gpu *gpu); /* sets gpu->placer, likewise */
enum status placer_start(struct placer *placer);
void placer_wake(struct placer *placer, bool replan);
void placer_note_room(struct placer *placer); /* card memory was freed */
void placer_enlist(struct placer *placer, struct gpu_filter *placed);
void placer_delist(struct placer *placer, struct gpu_filter *placed); /* blocks */
void placer_await_round(struct placer *placer); /* one that starts later, if there is any work */
void placer_stop(struct placer *placer);        /* NULL is fine for these two */
void placer_free(struct placer *placer);
