/* simd.h: the loops that set the CPU's speed, compiled once for each instruction set. A layout
 * whose probes are plain C needs nothing here. */
#pragma once

#include "filter/filter.h"

enum { GROUP_KEYS = 64 }; /* one word of answers */

#define CACHED_TABLE_BYTES (256 * KiB) /* up to here, prefetching only costs time */

struct chunk_bits;
struct group_keys;
struct probes;
struct ribbon;
struct static_shard;
struct row_bits;

/* Answers are words of 64 keys each, with spare bits 0. */
struct simd {
    const char *name;
    bool (*is_supported)(void);

    /* `words` needs no alignment, and may be `digests` itself. */
    void (*digest_words)(const char *words, size_t n_keys, uint64_t *digests);

    /* As kmers_cut_run(). */
    size_t (*cut_kmers)(unsigned span, const char *bases, size_t n_words, const uint64_t *starts,
                        uint64_t *keyed, uint64_t *digests);

    /* Adds the hits and keys of bases [first_base, first_base + n_bases) to their records' pairs
     * of uint32. `ends` (uint32) and `counts` start at the record that has the first base. */
    void (*count_rows)(const struct row_bits *rows, size_t first_base, size_t n_bases,
                       const char *ends, char *counts);

    /* One stage: `blocks` is its start, and `hashes` come from bloom_stage_hash(). */
    void (*bloom_test)(const void *blocks, const struct layer_shape *shape, const uint64_t *hashes,
                       size_t n_keys, uint64_t *passed);
    void (*bloom_set)(void *blocks, const struct layer_shape *shape, const uint64_t *hashes,
                      size_t n_keys, uint64_t *changed);

    /* These two are described in bloom/group_keys.h. */
    size_t (*bloom_take_groups)(const struct layer *layer, const struct group_keys *groups);
    void (*bloom_try_probes)(const struct probes *probes, const uint32_t *picked, size_t n_probes);

    /* The tests are as a layout's confirm, or with NULL for `clues` as its query. */
    void (*cuckoo_test)(const struct layer *layer, const uint64_t *digests, const uint8_t *clues,
                        size_t n_keys, uint64_t *passed);

    void (*static_test)(const struct layer *layer, const uint64_t *digests, const uint8_t *clues,
                        size_t n_keys, struct chunk_bits *passed);
    /* False says that the keys are too many for any seed. See static/build.h. */
    bool (*static_solve)(const struct ribbon *ribbon, const struct static_shard *shard);
};

extern const struct simd simd_avx512, simd_avx2, simd_portable;

/* Those of this build, fastest first, ending with NULL. All give the same answers. */
extern const struct simd *const simd_all[];

const struct simd *simd_fastest(void); /* that this CPU runs */
