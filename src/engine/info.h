/* info.h: what one filter, and the whole engine, can say about itself. Any thread may call. */
#pragma once

#include "engine/engine.h"
#include "engine/lookup/lookup_stats.h"

struct entry_info {
    struct filter_spec spec;
    struct filter_stats stats;
    uint32_t key_bytes; /* a packed key's length, or 0 if any will do */
    bool read_only;
    enum gpu_placement placement;
    uint64_t card_bytes;
    uint64_t charged_bytes; /* to the memory limit: stats.host_bytes, the entry and its name */
    double passed_share;    /* of the keys that a sieve saw; 0 if it saw none */
};

/* `layers`, unless NULL, has room for FILTER_MAX_LAYERS and gets stats.n_layers, with no tables. */
void entry_info(struct access *access, struct entry *entry, struct entry_info *out,
                struct layer *layers);

/* On the CPU, under the read lock, a slice at a time. See engine_check_tables(). */
void entry_query(struct access *access, struct entry *entry, const uint64_t *digests, size_t n_keys,
                 uint8_t *present);

/* As imported_query(), under one hold of the read lock. */
void entry_query_imported(struct access *access, struct entry *entry, const struct keys *keys,
                          size_t first, size_t n_keys, uint8_t *present);

/* As filter_count(), for one key in text form. */
enum status entry_count(struct access *access, struct entry *entry, struct bytes key,
                        uint64_t *n_copies);

struct engine_stats {
    uint64_t n_filters, n_expiring, n_expired;
    uint64_t used_memory_bytes, max_memory_bytes;
    bool read_only;
    bool has_gpu;
    struct gpu_stats gpu; /* zeros without one */
    bool durable;         /* there is a data directory; all below is 0 without one */
    enum fsync_policy fsync;
    struct store_stats store;
    bool writes_failed; /* the log failed, so writes are refused until a restart */
    char write_failure[256];
};

/* Takes neither the catalog's lock nor a filter's. */
void engine_stats(struct engine *engine, struct engine_stats *out);

struct gpu *engine_gpu(const struct engine *engine);                       /* NULL without one */
const struct gpu_options *engine_gpu_options(const struct engine *engine); /* as given */
struct lookup_stats *engine_lookup_stats(struct engine *engine);
struct sieve_stats *entry_sieve_stats(struct entry *entry);
