/* entry.c: an entry's life, and what may be asked of it without its lock. */
#include "engine/entry.h"

#include <stdlib.h>

#include "base/heap.h"
#include "engine/agenda.h"
#include "engine/dumps.h"
#include "engine/parts.h"
#include "filter/foreign/imported.h"

/* The first write to a huge page clears it, which takes up to a millisecond. */
#define SLOW_UNWRITTEN_BYTES (32 * MiB)

enum { SLOW_FROZEN_LAYERS = 64 }; /* a miss reads each, and RedisBloom can make thousands */

enum status entry_new(struct engine *engine, struct filter *filter, unsigned flags,
                      struct entry **out)
{
    struct whole_entry *whole = heap_alloc(sizeof *whole);
    if (!whole) {
        if (!(flags & INSTALL_BORROWED))
            filter_free(filter);
        return fail_no_memory();
    }
    const struct filter_spec *spec = filter_spec(filter);
    struct entry *entry = &whole->entry;
    entry->engine = engine;
    entry->filter = filter;
    entry->kind = spec->kind;
    entry->key_type = spec->key_format.type;
    entry->key_span = spec->key_format.span;
    entry->hex_bytes = spec->key_format.hex_bytes;
    entry->windowed = spec->window_ms != 0;
    entry->imported = filter_n_frozen_layers(filter) > 0;
    entry->read_only = flags & INSTALL_READ_ONLY;
    entry->borrowed = flags & INSTALL_BORROWED;
    entry->n_references = 1;
    whole->dumps.count = whole->dumps.count_at_write = mix64(WHOLE_ENGINE(engine)->version_seed++);
    whole->windows.due_ms = INT64_MAX;
    entry_note_slowness(entry);
    rwlock_init(&entry->lock);

    enum status status = engine->gpu && !entry->imported
                             ? gpu_attach(engine->gpu, filter, &entry->lock, &entry->placed)
                             : STATUS_OK;
    if (status == STATUS_OK)
        *out = entry;
    else
        entry_free(entry);
    return status;
}

void entry_free(struct entry *entry)
{
    dumps_end_all(entry);
    if (entry->placed)
        gpu_detach(entry->placed);
    if (!entry->borrowed)
        filter_free(entry->filter);
    free(entry->parallel_adds);
    heap_free(WHOLE_ENTRY(entry), sizeof(struct whole_entry));
}

void entry_retain(struct entry *entry)
{
    atomic_fetch_add_explicit(&entry->n_references, 1, memory_order_relaxed);
}

void entry_release(struct entry *entry)
{
    if (entry && atomic_fetch_sub_explicit(&entry->n_references, 1, memory_order_acq_rel) == 1)
        agenda_free(entry);
}

enum filter_kind entry_kind(const struct entry *entry)
{
    return entry->kind;
}

struct key_format entry_key_format(const struct entry *entry)
{
    return (struct key_format){entry->key_type, entry->hex_bytes, entry->key_span};
}

enum status entry_check_keys(const struct entry *entry, const struct keys *keys,
                             struct key_format *format)
{
    return entry->imported && keys->form == KEYS_DIGESTS ? fail_imported_digests()
                                                         : keys_check(keys, format);
}

struct gpu_filter *entry_gpu_filter(const struct entry *entry)
{
    return entry->placed;
}

bool entry_is_slow(const struct entry *entry, bool writes)
{
    if (entry->placed && (writes ? gpu_write_may_stall : gpu_read_may_stall)(entry->placed))
        return true;
    if (entry->imported && filter_n_frozen_layers(entry->filter) > SLOW_FROZEN_LAYERS)
        return true;
    int64_t from_ms = writes ? entry->slow_from_ms : INT64_MAX;
    return from_ms != INT64_MAX && from_ms <= filter_clock_ms();
}

void entry_note_slowness(struct entry *entry)
{
    const struct filter *filter = entry->filter;
    int64_t from_ms = INT64_MAX;
    if (filter_unwritten_bytes(filter, SMALL_WRITE_KEYS) >= SLOW_UNWRITTEN_BYTES)
        from_ms = INT64_MIN;
    else if (entry->windowed && filter_unwritten_bytes(filter, SIZE_MAX) >= SLOW_UNWRITTEN_BYTES)
        from_ms = filter_next_generation_ms(filter);
    if (entry->slow_from_ms != from_ms)
        entry->slow_from_ms = from_ms;
}

void entry_note_key_format(struct entry *entry)
{
    if (entry->key_type == KEY_HEX && entry->hex_bytes == 0)
        entry->hex_bytes = filter_spec(entry->filter)->key_format.hex_bytes;
}
