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

enum { ABOUT_TENANT_BYTES = 384 };
enum { SLOW_FROZEN_LAYERS = 64 }; /* a miss reads each, and RedisBloom can make thousands */

static const struct extras no_extras = {.slow_from_ms = INT64_MAX};

static bool needs_extras(const struct entry *entry)
{
    return entry->windowed ||
           filter_table_bytes(entry->filter) >= entry->engine->small_filter_bytes;
}

/* It may pass the limit by that little, so that one filter can always replace another. */
static enum status add_extras(struct entry *entry)
{
    struct engine *engine = entry->engine;
    struct extras *extras = heap_alloc(sizeof *extras);
    if (!extras)
        return fail_no_memory();
    *extras = (struct extras){.slow_from_ms = INT64_MAX, .turn = {entry, .due_ms = INT64_MAX}};
    enum status status = engine->gpu && !entry->imported
                             ? gpu_attach(engine->gpu, entry->filter, &entry->lock, &extras->placed)
                             : STATUS_OK;
    if (status == STATUS_OK)
        entry->extras = extras;
    else
        heap_free(extras, sizeof *extras);
    engine->memory.used_bytes += entry_extra_bytes(entry);
    return status;
}

uint64_t entry_extra_bytes(const struct entry *entry)
{
    const struct extras *extras = entry->extras;
    return extras == &no_extras ? 0 : sizeof *extras + (extras->placed ? ABOUT_TENANT_BYTES : 0);
}

enum status entry_new(struct engine *engine, struct filter *filter, unsigned flags,
                      struct entry **out)
{
    struct whole_entry *whole = heap_alloc(sizeof *whole);
    if (!whole) {
        if (!(flags & INSTALL_BORROWED))
            filter_free(filter);
        return fail_no_memory();
    }
    filter_use_threads(filter, engine->n_cores);
    const struct filter_spec *spec = filter_spec(filter);
    struct entry *entry = &whole->entry;
    *entry = (struct entry){.engine = engine,
                            .filter = filter,
                            .extras = (struct extras *)&no_extras,
                            .kind = (uint8_t)spec->kind,
                            .key_type = (uint8_t)spec->key_format.type,
                            .key_span = (uint8_t)spec->key_format.span,
                            .hex_bytes = (uint16_t)spec->key_format.hex_bytes,
                            .windowed = spec->window_ms != 0,
                            .imported = filter_n_frozen_layers(filter) > 0,
                            .read_only = flags & INSTALL_READ_ONLY,
                            .borrowed = flags & INSTALL_BORROWED,
                            .n_references = 1};
    whole->dumps.count = (uint32_t)mix64(WHOLE_ENGINE(engine)->version_seed++);
    whole->dumps.count_at_write = whole->dumps.count;

    rwlock_write(&entry->lock);
    enum status status = needs_extras(entry) ? add_extras(entry) : STATUS_OK;
    if (status == STATUS_OK)
        entry_note_size(entry);
    rwlock_end_write(&entry->lock);
    if (status == STATUS_OK)
        *out = entry;
    else
        entry_free(entry);
    return status;
}

void entry_free(struct entry *entry)
{
    struct extras *extras = entry->extras;
    dumps_end_all(entry);
    if (extras->placed)
        gpu_detach(extras->placed);
    if (!entry->borrowed)
        filter_free(entry->filter);
    free(extras->parallel_adds);
    free(WHOLE_ENTRY(entry)->durable.stored.filed);
    heap_free(extras == &no_extras ? NULL : extras, sizeof *extras);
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
    return entry->extras->placed;
}

bool entry_is_slow(const struct entry *entry, bool writes)
{
    const struct extras *extras = entry->extras;
    if (extras->placed && (writes ? gpu_write_may_stall : gpu_read_may_stall)(extras->placed))
        return true;
    if (writes && dumps_are_behind(entry))
        return true;
    if (entry->imported && filter_n_frozen_layers(entry->filter) > SLOW_FROZEN_LAYERS)
        return true;
    int64_t from_ms = writes ? extras->slow_from_ms : INT64_MAX;
    return from_ms != INT64_MAX && from_ms <= filter_clock_ms();
}

/* Without memory for its extras, a filter that has grown stays on the CPU until the next write. */
void entry_note_size(struct entry *entry)
{
    if (entry->extras == &no_extras &&
        (WHOLE_ENTRY(entry)->is_refunded || !needs_extras(entry) || add_extras(entry) != STATUS_OK))
        return;
    const struct filter *filter = entry->filter;
    int64_t from_ms = INT64_MAX;
    if (filter_unwritten_bytes(filter, SMALL_WRITE_KEYS) >= SLOW_UNWRITTEN_BYTES)
        from_ms = INT64_MIN;
    else if (entry->windowed && filter_unwritten_bytes(filter, SIZE_MAX) >= SLOW_UNWRITTEN_BYTES)
        from_ms = filter_next_generation_ms(filter);
    if (entry->extras->slow_from_ms != from_ms)
        entry->extras->slow_from_ms = from_ms;
}

void entry_note_key_format(struct entry *entry)
{
    if (entry->key_type == KEY_HEX && entry->hex_bytes == 0)
        entry->hex_bytes = (uint16_t)filter_spec(entry->filter)->key_format.hex_bytes;
}
