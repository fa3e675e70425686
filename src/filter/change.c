/* change.c: making room for effects, and appending them. */
#include "filter/change.h"

#include <assert.h>

enum status change_reserve_exactly(struct buffer *buffer, size_t size_bytes)
{
    if (!buffer)
        return STATUS_OK;
    bool had_failed = buffer->failed;
    if (buffer_reserve(buffer, size_bytes))
        return STATUS_OK;
    buffer->failed = had_failed; /* nothing is missing from it: the change is refused instead */
    return STATUS_NO_MEMORY;
}

enum status change_reserve(struct change *change, size_t size_bytes)
{
    enum {
        FILTER_BYTES = 2 * EFFECT_HEADER_BYTES + STORED_FILTER_COUNTS_BYTES + STORED_AGE_BYTES,
        OLD_LAYER_BYTES = EFFECT_HEADER_BYTES + STORED_WINDOW_COUNTS_BYTES, /* or its retirement */
        NEW_LAYER_BYTES = OLD_LAYER_BYTES + 2 * EFFECT_HEADER_BYTES + STORED_SHAPE_BYTES,
    };
    if (change->has_all_room)
        return STATUS_OK;
    if (change_reserve_exactly(change->undo, size_bytes) != STATUS_OK)
        return STATUS_NO_MEMORY;
    size_bytes += FILTER_BYTES + change->filter->n_layers * OLD_LAYER_BYTES +
                  (change->n_spares + 1) * NEW_LAYER_BYTES;
    return change_reserve_exactly(change->effects, size_bytes);
}

char *change_append(struct change *change, enum effect_type type, uint64_t serial,
                    size_t size_bytes)
{
    struct buffer *effects = change->effects;
    if (!effects)
        return NULL;
    if (type != change->open_type || serial != change->open_serial ||
        effects->size - change->open_at > GiB) {
        assert(effects->capacity - effects->size >= EFFECT_HEADER_BYTES);
        change->open_type = type;
        change->open_serial = serial;
        change->open_at = effects->size;
        effects->data[effects->size] = (char)type;
        store_u64(effects->data + effects->size + 1, serial);
        effects->size += EFFECT_HEADER_BYTES;
    }
    assert(effects->capacity - effects->size >= size_bytes);
    effects->size += size_bytes;
    store_u32(effects->data + change->open_at + 9,
              (uint32_t)(effects->size - change->open_at - EFFECT_HEADER_BYTES));
    return effects->data + effects->size - size_bytes;
}

char *change_append_one(struct change *change, enum effect_type type, uint64_t serial,
                        size_t size_bytes)
{
    change->open_type = EFFECT_NONE;
    return change_append(change, type, serial, size_bytes);
}

void change_append_layer(struct change *change, enum effect_type type)
{
    struct layer_state *newest = state_newest(change->filter);
    newest->counts_changed = true;
    char *to = change_append_one(change, type, newest->layer.serial, STORED_SHAPE_BYTES);
    if (to)
        stored_put_shape(to, &newest->layer);
}

/* Flattened, since a write of one key is mostly calls. */
__attribute__((flatten)) void change_finish(struct change *change)
{
    struct filter *filter = change->filter;
    bool windowed = filter->spec->window_ms != 0;
    if (change->spares)
        state_free_layers(filter->budget, change->spares);
    state_trim_list(filter);
    for (size_t i = 0; i < filter->n_layers; i++) {
        struct layer_state *state = filter->layers[i];
        if (!state->counts_changed)
            continue;
        state->counts_changed = false;
        char *to = change_append_one(change, windowed ? EFFECT_WINDOW_COUNTS : EFFECT_LAYER_COUNTS,
                                     state->layer.serial, stored_counts_bytes(windowed));
        if (to)
            stored_put_counts(to, state, windowed);
    }
    if (change->shed_changed && change->effects)
        stored_put_age(change_append_one(change, EFFECT_SHED, 0, STORED_AGE_BYTES),
                       &filter->more->shed);
    if (change->filter_counts_changed && change->effects)
        stored_put_filter_counts(
            change_append_one(change, EFFECT_FILTER_COUNTS, 0, STORED_FILTER_COUNTS_BYTES), filter);
}
