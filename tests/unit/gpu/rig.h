/* rig.h: filters on a card, written and asked as the engine does it.
 *
 * Keys are numbered, and each subject has its own. Checks abort, so any thread may make them. */
#pragma once

#include "gpu/gpu.h"
#include "tests/unit/unit.h"

#ifndef RIG_MANAGED
#define RIG_MANAGED 1 /* on a real card it is opt-in */
#endif

#define FOR_EACH_MEMORY(memory)                                                                    \
    for (enum gpu_memory memory = GPU_MEMORY_MIRROR; (memory) <= GPU_MEMORY_PINNED;                \
         (memory) += RIG_MANAGED ? 1 : 2)

struct gpu *rig_open(enum gpu_memory memory, uint64_t card_bytes);
void rig_close(struct gpu *gpu); /* checks that the card never failed, and holds no table */
struct gpu_stats rig_stats(struct gpu *gpu);
enum gpu_placement rig_placement(enum gpu_memory memory);
void rig_nap(void);

struct filter_spec rig_bloom(uint64_t capacity, double error_rate);
struct filter_spec rig_cuckoo(uint64_t capacity, uint8_t tag_bits);
struct filter_spec rig_static(uint64_t capacity, double error_rate); /* takes its first keys only */
uint64_t rig_table_bytes(struct filter_spec spec);

struct subject {
    struct gpu *gpu;
    struct filter *filter;
    struct rwlock lock;
    struct gpu_filter *placed;
    uint64_t first_key;
};

/* Holds keys [0, n_keys), and is attached. The second also lets it settle. */
struct subject *subject_attach(struct gpu *gpu, struct filter_spec spec, size_t n_keys,
                               const struct table_allocator *tables);
struct subject *subject_new(struct gpu *gpu, struct filter_spec spec, size_t n_keys);
void subject_free(struct subject *subject);

/* Each is one write. */
void subject_add(struct subject *subject, uint64_t first, size_t n_keys);
void subject_delete(struct subject *subject, uint64_t first, size_t n_keys);
void subject_advance(struct subject *subject, int64_t now_ms);

/* Appends a job that asks for keys [first, first + n_keys). */
void subject_fill(const struct subject *subject, struct gpu_slab *slab, uint64_t first,
                  uint32_t n_keys, enum job_input input);

/* Holds a job's bits to the CPU's, as far as its outcome promises. Nothing may be writing. */
void subject_check_job(const struct subject *subject, const struct gpu_slab *slab, size_t index);

struct answer {
    enum job_outcome outcome;
    size_t n_set; /* of the card's bits */
};

/* One slab's worth at most. The first checks nothing, so writes may race with it. */
struct answer subject_ask(const struct subject *subject, uint64_t first, uint32_t n_keys);
struct answer subject_check(const struct subject *subject, uint64_t first, uint32_t n_keys);
