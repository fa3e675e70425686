/* gpu.h: one card, the filters placed on it, and the jobs that look keys up in them.
 *
 * Calls go one way: selftest/, measure, pinning and resident > gpu > jobs/ > copy/ > device/.
 * Any thread may call, and keeps its current device. No CUDA type shows here; in a build without
 * CUDA, gpu_open() fails. */
#pragma once

#include "base/rwlock.h"
#include "gpu/copy/plan.h"
#include "gpu/jobs/slab.h"
#include "gpu/options.h"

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
struct card *gpu_card(struct gpu *gpu); /* for the measurements and the self-test */

/* ---- Filters ---- */

/* Returns at once; the filter is placed and checked in the background. Borrows `filter` and the
 * `lock` that guards it until gpu_detach(). No write may run during the call. From then on even
 * reads need the lock: tables may move to managed memory, whose freeing waits for the card. */
enum status gpu_attach(struct gpu *gpu, struct filter *filter, struct rwlock *lock,
                       struct gpu_filter **out);

/* Call with the write lock still held, after every write, from any number of threads. Cannot
 * fail. */
void gpu_note_effects(struct gpu_filter *placed, struct bytes effects);

/* Has the filter placed, however small it is, or brought up to date soon. Returns at once. */
void gpu_ask_for_place(struct gpu_filter *placed);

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

/* If it can, the slab last returned on this core, whose memory may still be cached; NULL if none is
 * free. */
struct gpu_slab *gpu_slab_take(struct gpu *gpu);
void gpu_slab_give(struct gpu *gpu, struct gpu_slab *slab);

/* With the filter's lock: whether it is still as the job's kernel saw it. A write may move a key
 * from where a clue says that it is. */
bool gpu_clues_hold(const struct gpu_job *job);

/* Never blocks or fails. The answers reflect every write noted before this call. */
void gpu_submit(struct gpu *gpu, struct gpu_slab *slab);
void gpu_submit_and_wait(struct gpu *gpu, struct gpu_slab *slab); /* sets on_done and owner */

/* Blocks. True if the card's copy is whole, and now has every write that was noted before. */
bool gpu_send_changes(struct gpu_filter *placed);

/* The same if its answers are final too, and without blocking if it has them all already. */
bool gpu_answers_alone(struct gpu_filter *placed);
