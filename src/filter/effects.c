/* effects.c: reading effects, whose bytes change.h describes. */
#include "filter/effects.h"

#include <assert.h>
#include <inttypes.h>

#include "filter/foreign/frozen.h"
#include "filter/window.h"

struct effect {
    enum effect_type type;
    const struct effect_row *row;
    uint64_t serial;
    struct bytes body;
};

/* Those about the list of layers and their counts, which are the same for every layout. */
static const struct {
    enum { BY_LAYOUT, BY_ANY_FILTER, BY_WINDOW } made;
    struct effect_row row;
} shared[N_EFFECT_TYPES] = {
    [EFFECT_NEW_LAYER] = {BY_ANY_FILTER, {.head_bytes = STORED_SHAPE_BYTES}},
    [EFFECT_LAYER_COUNTS] = {BY_ANY_FILTER, {.head_bytes = STORED_COUNTS_BYTES}},
    [EFFECT_FILTER_COUNTS] = {BY_ANY_FILTER, {.head_bytes = STORED_FILTER_COUNTS_BYTES}},
    [EFFECT_WINDOW_COUNTS] = {BY_WINDOW, {.head_bytes = STORED_WINDOW_COUNTS_BYTES}},
    [EFFECT_RETIRE] = {.made = BY_WINDOW},
    [EFFECT_RETIRE_BEFORE] = {.made = BY_WINDOW},
    [EFFECT_REPLACE_LAYER] = {BY_WINDOW, {.head_bytes = STORED_SHAPE_BYTES}},
    [EFFECT_SHED] = {BY_WINDOW, {.head_bytes = STORED_AGE_BYTES}},
    [EFFECT_FROZEN_SLOTS] = {BY_ANY_FILTER, {.item_bytes = FROZEN_SLOT_BYTES}},
};

static inline const struct effect_row *find_row(const struct filter *filter, unsigned type)
{
    if (type >= N_EFFECT_TYPES || (shared[type].made == BY_WINDOW && filter->spec->window_ms == 0))
        return NULL;
    if (shared[type].made != BY_LAYOUT)
        return &shared[type].row;
    const struct effect_row *rows = filter->more->layout->effects;
    return rows && rows[type].replay ? &rows[type] : NULL;
}

static enum status take_effect(const struct filter *filter, struct bytes *rest, struct effect *out)
{
    if (rest->size < EFFECT_HEADER_BYTES ||
        load_u32(rest->data + 9) > rest->size - EFFECT_HEADER_BYTES)
        return fail_with(STATUS_DAMAGED, "an effect is cut short");
    unsigned type = (uint8_t)rest->data[0];
    size_t size = load_u32(rest->data + 9);
    const struct effect_row *row = find_row(filter, type);
    if (!row)
        return fail_with(STATUS_DAMAGED, "this filter has no effect of type %u", type);
    size_t items_bytes = size - row->head_bytes;
    if (size < row->head_bytes ||
        (row->item_bytes ? items_bytes % row->item_bytes : items_bytes) != 0)
        return fail_with(STATUS_DAMAGED, "an effect of type %u cannot have %zu bytes", type, size);
    *out = (struct effect){
        type, row, load_u64(rest->data + 1), {rest->data + EFFECT_HEADER_BYTES, size}};
    rest->data += EFFECT_HEADER_BYTES + size;
    rest->size -= EFFECT_HEADER_BYTES + size;
    return STATUS_OK;
}

/* ---- Replay ---- */

static enum status replay_new_layer(struct filter *filter, const struct effect *effect)
{
    const struct layer *last = &state_newest(filter)->layer;
    if (effect->serial <= last->serial)
        return STATUS_OK; /* the copy was described after this */
    if (effect->serial != last->serial + 1 ||
        (effect->type == EFFECT_NEW_LAYER && filter->n_layers == FILTER_MAX_LAYERS))
        return fail_with(STATUS_DAMAGED, "a new layer does not follow the filter's last");
    struct layer planned;
    enum status status = stored_load_shape(effect->body.data, filter->more->layout,
                                           filter->spec->kind, last, &planned);
    if (status != STATUS_OK)
        return status;
    planned.serial = effect->serial;
    return effect->type == EFFECT_REPLACE_LAYER ? state_replace_newest(filter, &planned)
                                                : state_append_layer(filter, &planned);
}

static enum status replay(struct filter *filter, const struct effect *effect, struct gather *gather)
{
    enum effect_type type = effect->type;
    if (type == EFFECT_RETIRE || type == EFFECT_RETIRE_BEFORE || type == EFFECT_REPLACE_LAYER)
        gather_settle(gather);
    if (type == EFFECT_FILTER_COUNTS)
        return stored_load_filter_counts(effect->body.data, filter);
    if (type == EFFECT_FROZEN_SLOTS)
        return frozen_replay(filter->more->frozen, effect->body);
    if (type == EFFECT_SHED)
        return stored_load_age(effect->body.data, filter->spec, &filter->more->shed);
    if (type == EFFECT_NEW_LAYER || type == EFFECT_REPLACE_LAYER)
        return replay_new_layer(filter, effect);
    if (effect->serial > state_newest(filter)->layer.serial)
        return fail_with(STATUS_DAMAGED, "an effect names layer %" PRIu64 ", which does not exist",
                         effect->serial);
    size_t index = state_index_of(filter, effect->serial);
    if (index == filter->n_layers)
        return STATUS_OK; /* retired before the copy was described */
    struct layer_state *state = filter->layers[index];

    switch (type) {
    case EFFECT_RETIRE_BEFORE:
        while (index-- > 0)
            state_retire(filter, index);
        return STATUS_OK;
    case EFFECT_RETIRE:
        if (state == state_newest(filter))
            return fail_with(STATUS_DAMAGED, "an effect retires the newest layer");
        state_retire(filter, index);
        return STATUS_OK;
    case EFFECT_LAYER_COUNTS:
    case EFFECT_WINDOW_COUNTS:
        return stored_load_counts(effect->body, filter->spec, state);
    default:
        return gather_replay(gather, effect->row, state, effect->body);
    }
}

enum status effects_apply(struct filter *filter, struct bytes effects, struct gather *gather,
                          bool keeps_retired)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && effects.size > 0) {
        struct effect effect;
        status = take_effect(filter, &effects, &effect);
        if (status == STATUS_OK)
            status = replay(filter, &effect, gather);
        if (!keeps_retired)
            filter_free_retired(filter);
    }
    window_resume(filter);
    return status;
}

enum status effects_replay(struct filter *filter, struct bytes effects)
{
    return effects_apply(filter, effects, NULL, false);
}

void effects_each_line(const struct filter *filter, struct bytes effects, effects_lines_fn *visit,
                       void *context)
{
    struct effect effect;
    while (effects.size > 0 && take_effect(filter, &effects, &effect) == STATUS_OK) {
        const struct layer_state *state = state_find_layer(filter, effect.serial);
        if (state && effect.row->each_line)
            effect.row->each_line(&state->layer, effect.body, visit, context);
    }
    assert(effects.size == 0);
}
