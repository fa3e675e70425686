/* info.c: figures for FD.INFO, INFO and the metrics. */
#include "engine/info.h"

#include <stdio.h>

#include "base/bitmap.h"
#include "engine/catalog/deadline.h"
#include "engine/catalog/registry.h"
#include "engine/locking.h"
#include "filter/foreign/imported.h"

void entry_info(struct access *access, struct entry *entry, struct entry_info *out,
                struct layer *layers)
{
    *out = (struct entry_info){.read_only = entry->read_only, .placement = PLACEMENT_CPU};
    entry_begin_read(access, entry);
    out->spec = *filter_spec(entry->filter);
    filter_stats(entry->filter, &out->stats);
    out->charged_bytes = out->stats.host_bytes + registry_charge_bytes(registry_name(entry)) +
                         entry_extra_bytes(entry);
    for (size_t i = 0; layers && i < out->stats.n_layers; i++) {
        layers[i] = *filter_layer(entry->filter, i);
        layers[i].table = NULL;
    }
    entry_end_read(access, entry);

    out->key_bytes = entry->key_type == KEY_INT ? sizeof(uint64_t) : out->spec.key_format.hex_bytes;
    if (entry_gpu_filter(entry)) {
        out->placement = gpu_placement(entry_gpu_filter(entry));
        out->card_bytes = gpu_card_bytes(entry_gpu_filter(entry));
    }
    uint64_t n_passed = entry->extras->sieve_stats.n_passed,
             n_asked = entry->extras->sieve_stats.n_asked;
    out->passed_share = n_asked ? (double)min_u64(n_passed, n_asked) / (double)n_asked : 0;
}

void entry_query(struct access *access, struct entry *entry, const uint64_t *digests, size_t n_keys,
                 uint8_t *present)
{
    /* Lost memory may not even be readable. The caller then discards the answers. */
    for (size_t first = 0; first < n_keys && engine_check_tables(entry->engine) == STATUS_OK;
         first += SLICE_KEYS) {
        entry_begin_read(access, entry);
        filter_query(entry->filter, digests + first, min_u64(SLICE_KEYS, n_keys - first),
                     present + bitmap_bytes(first));
        entry_end_read(access, entry);
    }
}

void entry_query_imported(struct access *access, struct entry *entry, const struct keys *keys,
                          size_t first, size_t n_keys, uint8_t *present)
{
    entry_begin_read(access, entry);
    imported_query(entry->filter, keys, first, n_keys, present);
    entry_end_read(access, entry);
}

enum status entry_count(struct access *access, struct entry *entry, struct bytes key,
                        uint64_t *n_copies)
{
    struct key_format format = entry_key_format(entry);
    uint64_t digest;
    enum status status = entry_check(entry);
    if (status == STATUS_OK)
        status = key_digest_text(&format, key, &digest);
    if (status == STATUS_OK)
        status = engine_check_tables(access->engine);
    if (status != STATUS_OK)
        return status;
    entry_begin_read(access, entry);
    *n_copies =
        entry->imported ? imported_count(entry->filter, key) : filter_count(entry->filter, digest);
    entry_end_read(access, entry);
    return engine_check_tables(access->engine);
}

void engine_stats(struct engine *engine, struct engine_stats *out)
{
    *out = (struct engine_stats){.n_filters = registry_n_filters(engine),
                                 .n_expiring = deadline_counts(engine)->n_expiring,
                                 .n_expired = deadline_counts(engine)->n_expired,
                                 .used_memory_bytes = engine->memory.used_bytes,
                                 .max_memory_bytes = engine->memory.limit_bytes,
                                 .read_only = engine->read_only,
                                 .has_gpu = engine->gpu != NULL};
    if (engine->gpu)
        gpu_stats(engine->gpu, &out->gpu);
    if (!engine->store)
        return;
    store_stats(engine->store, &out->store);
    out->durable = true;
    out->fsync = engine->fsync;
    out->writes_failed = store_writable(engine->store) != STATUS_OK;
    if (out->writes_failed)
        snprintf(out->write_failure, sizeof out->write_failure, "%s", status_message());
}

struct gpu *engine_gpu(const struct engine *engine)
{
    return engine->gpu;
}

const struct gpu_options *engine_gpu_options(const struct engine *engine)
{
    return &engine->gpu_options;
}

struct lookup_stats *engine_lookup_stats(struct engine *engine)
{
    return &engine->lookup_stats;
}

struct sieve_stats *entry_sieve_stats(struct entry *entry)
{
    return &entry->extras->sieve_stats;
}
