/* change.c: storing and checking layers' fields, and appending effects. */
#include "filter/change.h"

#include <assert.h>

#include "filter/cuckoo/probe.h"
#include "filter/plan.h"
#include "filter/sizing.h"

void stored_put_shape(char *to, const struct layer *layer)
{
    store_u64(to, layer->shape.n_cells);
    store_u64(to + 8, layer->capacity);
    to[16] = (char)layer->shape.n_stages;
    to[17] = (char)layer->shape.tag_bits;
    to[18] = (char)layer->shape.pair_bits;
}

static bool is_bloom_shape(const struct layer_shape *shape)
{
    return shape->n_stages >= 1 && shape->n_stages <= BLOOM_MAX_STAGES && shape->tag_bits == 0 &&
           shape->pair_bits == 0;
}

static bool is_cuckoo_shape(const struct layer_shape *shape, const struct layer *previous)
{
    unsigned bits = shape->tag_bits;
    if (shape->n_stages != 0 || (bits != 8 && bits != 16 && bits != 32))
        return false;
    if (!previous)
        return shape->pair_bits == bits;
    return shape->n_cells % previous->shape.n_cells == 0 && bits >= previous->shape.tag_bits &&
           shape->pair_bits == previous->shape.pair_bits;
}

enum status stored_load_shape(const char *from, enum filter_kind kind, const struct layer *previous,
                              struct layer *out)
{
    struct layer_shape shape = {.kind = (uint8_t)kind,
                                .n_cells = load_u64(from),
                                .n_stages = (uint8_t)from[16],
                                .tag_bits = (uint8_t)from[17],
                                .pair_bits = (uint8_t)from[18]};
    uint64_t capacity = load_u64(from + 8);
    if (shape.n_cells == 0 || shape.n_cells > FILTER_MAX_TABLE_BYTES ||
        !(kind == FILTER_BLOOM ? is_bloom_shape(&shape) : is_cuckoo_shape(&shape, previous)) ||
        sizing_table_bytes(&shape) > FILTER_MAX_TABLE_BYTES)
        return fail_with(STATUS_DAMAGED, "a layer has an impossible shape");
    if (capacity == 0 ||
        capacity > (kind == FILTER_BLOOM ? FILTER_MAX_COUNT : shape.n_cells * CUCKOO_BUCKET_SLOTS))
        return fail_with(STATUS_DAMAGED, "a layer has an impossible capacity");
    if (kind == FILTER_CUCKOO)
        shape.reciprocal = UINT64_MAX / shape.n_cells;
    *out = (struct layer){
        .shape = shape, .size_bytes = sizing_table_bytes(&shape), .capacity = capacity};
    return STATUS_OK;
}

void stored_put_age(char *to, const struct age *age)
{
    store_u64(to, (uint64_t)age->closes_ms);
    store_u64(to + 8, (uint64_t)age->left_ms);
}

static enum status set_age(int64_t closes_ms, int64_t left_ms, const struct filter_spec *spec,
                           struct age *age)
{
    if (closes_ms > MAX_TIME_MS || closes_ms < -MAX_TIME_MS || left_ms < 0 ||
        left_ms > age_max_left_ms(spec))
        return fail_with(STATUS_DAMAGED, "a layer has an impossible time");
    *age = (struct age){.closes_ms = closes_ms, .left_ms = left_ms};
    return STATUS_OK;
}

enum status stored_load_age(const char *from, const struct filter_spec *spec, struct age *age)
{
    return set_age((int64_t)load_u64(from), (int64_t)load_u64(from + 8), spec, age);
}

void stored_put_counts(char *to, const struct layer_state *state, bool windowed)
{
    store_u64(to, state->layer.n_keys);
    store_u64(to + 8, state->n_repeats);
    if (windowed)
        stored_put_age(to + 16, &state->age);
    else
        store_u64(to + 16, 0);
}

enum status stored_load_counts(struct bytes from, const struct filter_spec *spec,
                               struct layer_state *state)
{
    uint64_t n_keys = load_u64(from.data), n_repeats = load_u64(from.data + 8);
    if (n_keys > FILTER_MAX_COUNT || n_repeats > FILTER_MAX_COUNT)
        return fail_with(STATUS_DAMAGED, "a layer has an impossible count");
    /* Version 1 stored no proof that any time has passed. */
    enum status status =
        from.size == STORED_WINDOW_COUNTS_BYTES
            ? stored_load_age(from.data + 16, spec, &state->age)
            : set_age((int64_t)load_u64(from.data + 16), age_max_left_ms(spec), spec, &state->age);
    if (status != STATUS_OK)
        return status;
    state->layer.n_keys = n_keys;
    state->n_repeats = n_repeats;
    return STATUS_OK;
}

void stored_put_filter_counts(char *to, const struct filter *filter)
{
    store_u32(to, filter->spec.key_format.hex_bytes);
    store_u64(to + 4, filter->n_deletes);
}

enum status stored_load_filter_counts(const char *from, struct filter *filter)
{
    struct filter_spec spec = filter->spec;
    spec.key_format.hex_bytes = load_u32(from);
    if (plan_check_spec(&spec) != STATUS_OK)
        return STATUS_DAMAGED;
    filter->spec = spec;
    filter->n_deletes = load_u64(from + 4);
    return STATUS_OK;
}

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
    bool is_list =
        type == EFFECT_BLOOM_KEYS || type == EFFECT_CUCKOO_SLOTS || type == EFFECT_CUCKOO_COPIES;
    if (!is_list || type != change->open_type || serial != change->open_serial ||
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

void change_append_layer(struct change *change, enum effect_type type)
{
    struct layer_state *newest = state_newest(change->filter);
    newest->counts_changed = true;
    char *to = change_append(change, type, newest->layer.serial, STORED_SHAPE_BYTES);
    if (to)
        stored_put_shape(to, &newest->layer);
}

void change_finish(struct change *change)
{
    struct filter *filter = change->filter;
    bool windowed = filter->spec.window_ms != 0;
    state_free_layers(filter->memory.budget, change->spares);
    state_trim_list(filter);
    for (size_t i = 0; i < filter->n_layers; i++) {
        struct layer_state *state = filter->layers[i];
        if (!state->counts_changed)
            continue;
        state->counts_changed = false;
        char *to = change_append(change, windowed ? EFFECT_WINDOW_COUNTS : EFFECT_LAYER_COUNTS,
                                 state->layer.serial, stored_counts_bytes(windowed));
        if (to)
            stored_put_counts(to, state, windowed);
    }
    if (change->shed_changed && change->effects)
        stored_put_age(change_append(change, EFFECT_SHED, 0, STORED_AGE_BYTES), &filter->shed);
    if (change->filter_counts_changed && change->effects)
        stored_put_filter_counts(
            change_append(change, EFFECT_FILTER_COUNTS, 0, STORED_FILTER_COUNTS_BYTES), filter);
}
