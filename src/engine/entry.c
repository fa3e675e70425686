/* entry.c: an entry's life, and lookups in it. */
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/heap.h"
#include "engine/locking.h"
#include "engine/maintenance.h"

enum status entry_new(struct engine *engine, struct filter *filter, unsigned flags,
                      struct entry **out)
{
    struct entry *entry = heap_alloc(sizeof *entry);
    if (!entry) {
        if (!(flags & INSTALL_BORROWED))
            filter_free(filter);
        return fail_no_memory();
    }
    const struct filter_spec *spec = filter_spec(filter);
    entry->engine = engine;
    entry->filter = filter;
    entry->kind = spec->kind;
    entry->key_type = spec->key_format.type;
    entry->hex_bytes = spec->key_format.hex_bytes;
    entry->windowed = spec->window_ms != 0;
    entry->read_only = flags & INSTALL_READ_ONLY;
    entry->borrowed = flags & INSTALL_BORROWED;
    entry->n_references = 1;
    entry->version = mix64(engine->version_seed++);
    entry->next_advance_ms = INT64_MAX;
    entry_note_write(entry, 0);
    rwlock_init(&entry->lock);

    enum status status =
        engine->gpu ? gpu_attach(engine->gpu, filter, &entry->lock, &entry->placed) : STATUS_OK;
    if (status == STATUS_OK)
        *out = entry;
    else
        entry_free(entry);
    return status;
}

void entry_refund(struct entry *entry, uint64_t kept_bytes)
{
    if (entry->borrowed)
        return;
    entry->refunded_bytes = filter_swap_budget(entry->filter, NULL);
    entry->engine->unfreed_bytes += entry->refunded_bytes;
    budget_give(&entry->engine->memory, entry->refunded_bytes - kept_bytes);
}

void entry_discard(struct entry *entry)
{
    if (!entry)
        return;
    rwlock_write(&entry->lock);
    entry_refund(entry, 0);
    rwlock_end_write(&entry->lock);
    entry_release(entry);
}

void entry_free(struct entry *entry)
{
    if (entry->placed)
        gpu_detach(entry->placed);
    if (!entry->borrowed)
        filter_free(entry->filter);
    entry->engine->unfreed_bytes -= entry->refunded_bytes;
    free(entry->parallel_adds);
    rwlock_destroy(&entry->lock);
    heap_free(entry, sizeof *entry);
}

void entry_retain(struct entry *entry)
{
    atomic_fetch_add_explicit(&entry->n_references, 1, memory_order_relaxed);
}

void entry_release(struct entry *entry)
{
    if (entry && atomic_fetch_sub_explicit(&entry->n_references, 1, memory_order_acq_rel) == 1)
        maintenance_free(entry);
}

bool entry_is_wanted_back(const struct entry *entry)
{
    return entry->is_gone &&
           (entry->engine->n_awaiting_memory > 0 || engine_is_overcommitted(entry->engine));
}

enum filter_kind entry_kind(const struct entry *entry)
{
    return entry->kind;
}

struct key_format entry_key_format(const struct entry *entry)
{
    return (struct key_format){entry->key_type, entry->hex_bytes};
}

int64_t entry_expires_at_ms(const struct entry *entry)
{
    return entry->expires_at_ms;
}

struct gpu_filter *entry_gpu_filter(const struct entry *entry)
{
    return entry->placed;
}

struct sieve_stats *entry_sieve_stats(struct entry *entry)
{
    return &entry->sieve_stats;
}

void entry_query(struct access *access, struct entry *entry, const uint64_t *digests, size_t n_keys,
                 uint8_t *present)
{
    /* Lost memory may not even be readable. The caller then discards the answers. */
    for (size_t first = 0; first < n_keys && !entry->engine->tables_lost; first += SLICE_KEYS) {
        entry_begin_read(access, entry);
        filter_query(entry->filter, digests + first, min_u64(SLICE_KEYS, n_keys - first),
                     present + bitmap_bytes(first));
        entry_end_read(access, entry);
    }
}
