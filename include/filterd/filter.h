/* filterd/filter.h: filters in this process, answered by the same engine as the daemon's.
 *
 * Any thread may call, also on one filter at once, but for the calls that close. A lookup that
 * starts after an add has returned sees it. Nothing reaches the disk but by filterd_filter_save().
 * A large batch runs on all cores. A forked child may read the filters as they were at the fork,
 * unless they are in managed memory; to write or make any, it needs an engine of its own. */
#ifndef FILTERD_FILTER_H
#define FILTERD_FILTER_H

#include <stdbool.h>

#include "filterd/keys.h"
#include "filterd/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The engine: a memory limit and a card, shared by any number of filters ---- */

enum filterd_processor {
    FILTERD_USE_AUTO, /* the GPU for large batches, if there is one, and else the CPU */
    FILTERD_USE_CPU,
    FILTERD_USE_GPU /* opening fails without a usable card */
};

enum filterd_memory { FILTERD_MIRROR, FILTERD_MANAGED, FILTERD_PINNED };

/* Zeros mean defaults. */
struct filterd_engine_options {
    enum filterd_processor processor;
    enum filterd_memory memory;
    int device;
    uint64_t max_memory_bytes; /* on the host; 80% of the machine's or the cgroup's */
    uint64_t gpu_memory_bytes; /* most of what the card has free */
};

struct filterd_engine;

/* `options` may be NULL. On FILTERD_OK the caller owns *out. */
FILTERD_API enum filterd_status filterd_engine_open(const struct filterd_engine_options *options,
                                                    struct filterd_engine **out);
/* After all its filters. NULL is fine. */
FILTERD_API void filterd_engine_close(struct filterd_engine *engine);

/* The library prints nothing. `sink` gets its notices, such as why there is no GPU, one line a
 * call and from any thread. NULL drops them again. */
FILTERD_API void filterd_set_log(void (*sink)(const char *line));

/* Memory for keys: at least 2 MiB. The card reads a large query's 8-byte keys or digests there in
 * place, as it does in any memory that CUDA has pinned. If the engine has no card, or that will pin
 * no more, it is ordinary memory. Free it before closing the engine. NULL is fine. */
FILTERD_API enum filterd_status filterd_pinned_alloc(struct filterd_engine *engine,
                                                     size_t size_bytes, void **out);
FILTERD_API void filterd_pinned_free(void *memory);

/* ---- Filters ---- */

/* A static filter is opened from a file that `filterd build` made, and takes no writes. */
enum filterd_kind { FILTERD_BLOOM, FILTERD_CUCKOO, FILTERD_STATIC };
enum filterd_key_type {
    FILTERD_KEY_TEXT,
    FILTERD_KEY_HEX,
    FILTERD_KEY_INT,
    FILTERD_KEY_WORDS_BASE = 0x100, /* plus N, from 1 to 64, is words:N */
    FILTERD_KEY_KMERS_BASE = 0x200  /* plus K, from 1 to 32, is kmers:K */
};

#define FILTERD_KEY_WORDS(n) ((enum filterd_key_type)(FILTERD_KEY_WORDS_BASE + (n)))
#define FILTERD_KEY_KMERS(k) ((enum filterd_key_type)(FILTERD_KEY_KMERS_BASE + (k)))

/* `capacity` and `error_rate` are required. */
struct filterd_filter_spec {
    enum filterd_kind kind;
    enum filterd_key_type key_type;
    uint64_t capacity;
    double error_rate;  /* holds however far the filter grows */
    bool nonscaling;    /* refuse keys past the capacity, and do not grow */
    uint64_t window_ms; /* Bloom: 0, or how long a key is remembered after its last add */
};

struct filterd_filter;

/* Both return once the filter is placed. On FILTERD_OK the caller owns *out. */
FILTERD_API enum filterd_status filterd_filter_create(struct filterd_engine *engine,
                                                      const struct filterd_filter_spec *spec,
                                                      struct filterd_filter **out);
FILTERD_API enum filterd_status filterd_filter_open(struct filterd_engine *engine, const char *path,
                                                    struct filterd_filter **out);
FILTERD_API void filterd_filter_close(struct filterd_filter *filter); /* NULL is fine */

/* Reads and checks each MiB of the file only when a lookup first needs it, so a lookup may block,
 * or give FILTERD_DAMAGED or FILTERD_IO. With a card it reads all. Writes give FILTERD_READ_ONLY.
 */
FILTERD_API enum filterd_status filterd_filter_open_read_only(struct filterd_engine *engine,
                                                              const char *path,
                                                              struct filterd_filter **out);

enum filterd_filter_flags {
    FILTERD_NORENEW = 1 /* the window counts from a key's first add, not its last */
};

FILTERD_API enum filterd_status
filterd_filter_create_with_flags(struct filterd_engine *engine,
                                 const struct filterd_filter_spec *spec, unsigned flags,
                                 struct filterd_filter **out);
FILTERD_API unsigned filterd_filter_get_flags(struct filterd_filter *filter);

/* A clear bit proves that the key is absent. `present` is void on failure. */
FILTERD_API enum filterd_status filterd_filter_query(struct filterd_filter *filter,
                                                     const struct filterd_keys *keys,
                                                     uint8_t *present);

/* The same for one key, as a struct filterd_text spells it, in a fraction of the time. */
FILTERD_API enum filterd_status filterd_filter_contains(struct filterd_filter *filter,
                                                        const char *key, size_t size_bytes,
                                                        bool *present);

/* A query, quicker still for one key, if no other call can be changing the filter meanwhile. */
FILTERD_API enum filterd_status filterd_filter_query_unlocked(struct filterd_filter *filter,
                                                              const struct filterd_keys *keys,
                                                              uint8_t *present);

/* A query of keys of one width, or digests, in card memory. `present` is there too, and gets a
 * byte for each key: 0 or 1. The work is ordered on `stream`, a cudaStream_t of the device's
 * primary context, so keep both until the stream has passed it. The answers are the filter's as of
 * the call, which returns at once unless the host must answer: then it waits for the stream. */
FILTERD_API enum filterd_status filterd_filter_query_on_card(struct filterd_filter *filter,
                                                             const struct filterd_keys *keys,
                                                             uint8_t *present, void *stream);

/* Keys are applied in order. *n_applied says how many were, also on failure, and the bitmap is
 * valid for those. Either may be NULL. Only a cuckoo filter deletes. */
FILTERD_API enum filterd_status filterd_filter_add(struct filterd_filter *filter,
                                                   const struct filterd_keys *keys,
                                                   uint8_t *was_new, size_t *n_applied);
FILTERD_API enum filterd_status filterd_filter_delete(struct filterd_filter *filter,
                                                      const struct filterd_keys *keys,
                                                      uint8_t *removed, size_t *n_applied);

/* For FILTERD_KEY_WORDS and FILTERD_KEY_KMERS, whose keys are cut from records: texts, or bases.
 * The records have under 4 GiB in all. counts[2 * i] gets how many keys of record i are present,
 * and counts[2 * i + 1] how many it has. The calls above take only digests on such a filter. */
FILTERD_API enum filterd_status filterd_filter_query_records(struct filterd_filter *filter,
                                                             const struct filterd_keys *records,
                                                             uint32_t *counts);

/* In order, and each in one step: counts as above, and adds the record if at most `max_seen` (0 to
 * 1) of its keys are present. `added` is a bitmap. *n_applied says how many records were judged,
 * also on failure, and the other outputs are valid for those. Each may be NULL. With a `max_seen`
 * of 1, a record of over 4 MiB of bases is added piece by piece, and a failure may leave some. */
FILTERD_API enum filterd_status filterd_filter_add_records(struct filterd_filter *filter,
                                                           const struct filterd_keys *records,
                                                           double max_seen, uint8_t *added,
                                                           uint32_t *counts, size_t *n_applied);

/* With a number for each record that no other shares, a repeated call gives the same `added`. */
FILTERD_API enum filterd_status filterd_filter_add_records_with_receipts(
    struct filterd_filter *filter, const struct filterd_keys *records, double max_seen,
    const uint64_t *receipts, uint8_t *added, uint32_t *counts, size_t *n_applied);

/* The same for groups of keys. Group i is keys [offsets[i], offsets[i + 1]), and the offsets go
 * from 0 to the number of keys. hits[i] gets how many were present. Only `n_applied` may be NULL.
 */
FILTERD_API enum filterd_status filterd_filter_add_groups(struct filterd_filter *filter,
                                                          const struct filterd_keys *keys,
                                                          const uint32_t *offsets, size_t n_groups,
                                                          double max_seen, uint8_t *added,
                                                          uint32_t *hits, size_t *n_applied);

/* Adds every key of `source`, which has the same engine and was made with the same spec. */
FILTERD_API enum filterd_status filterd_filter_merge(struct filterd_filter *filter,
                                                     struct filterd_filter *source);

/* Removes every key, once the calls under way on the filter have returned. */
FILTERD_API enum filterd_status filterd_filter_clear(struct filterd_filter *filter);

/* Replaces `path` in one step. A write waits until it is done, and lookups wait behind a write. */
FILTERD_API enum filterd_status filterd_filter_save(struct filterd_filter *filter,
                                                    const char *path);

struct filterd_filter_info {
    struct filterd_filter_spec spec;
    uint64_t key_bytes; /* a key's length, or 0 if any will do */
    uint64_t capacity;  /* of all layers so far */
    uint64_t n_layers;
    uint64_t n_keys; /* adds that counted, less deletes */
    uint64_t estimated_distinct_keys;
    double fill; /* the share of the capacity that is used */
    double estimated_error_rate;
    uint64_t host_bytes, card_bytes;
    const char *placement; /* static: "cpu", "mirror", "managed", "pinned" or "sieve" */
};

FILTERD_API void filterd_filter_get_info(struct filterd_filter *filter,
                                         struct filterd_filter_info *out);

/* The capacity at which growth ends, memory aside; for a window, that of one generation. */
FILTERD_API uint64_t filterd_filter_get_max_keys(struct filterd_filter *filter);

/* ---- Digests, for keys that go to several filters or daemons ---- */

/* Gives what a filter of this key type would make of each key. */
FILTERD_API enum filterd_status filterd_digest_keys(enum filterd_key_type key_type,
                                                    const struct filterd_keys *keys,
                                                    uint64_t *digests);

/* Record i's keys become digests [offsets[i], offsets[i + 1]). There are at most as many as the
 * records have bytes, and `digests` needs room for that. */
FILTERD_API enum filterd_status filterd_digest_records(enum filterd_key_type key_type,
                                                       const struct filterd_keys *records,
                                                       uint64_t *digests, uint64_t *offsets);

#ifdef __cplusplus
}
#endif
#endif
