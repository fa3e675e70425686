/* stored.c: writing the fields, and checking each as it is read. */
#include "filter/stored.h"

#include "filter/plan.h"

enum { SALTED = 0x80 }; /* beside n_stages, where a reader that knows no salts refuses it */

void stored_put_shape(char *to, const struct layer *layer)
{
    store_u64(to, layer->shape.n_cells);
    store_u64(to + 8, layer->capacity);
    to[16] = (char)(layer->shape.n_stages | (layer->shape.salt ? SALTED : 0));
    to[17] = (char)layer->shape.tag_bits;
    to[18] = (char)layer->shape.pair_bits;
}

enum status stored_load_shape(const char *from, const struct layout *layout, enum filter_kind kind,
                              const struct layer *previous, struct layer *out)
{
    struct layer layer = {.shape = {.kind = (uint8_t)kind,
                                    .n_cells = load_u64(from),
                                    .n_stages = (uint8_t)from[16] & ~SALTED,
                                    .tag_bits = (uint8_t)from[17],
                                    .pair_bits = (uint8_t)from[18]},
                          .capacity = load_u64(from + 8)};
    layer.shape.salt = from[16] & SALTED ? shape_salt(&layer.shape) : 0;
    if (layer.capacity == 0 || layer.capacity > FILTER_MAX_COUNT)
        return fail_with(STATUS_DAMAGED, "a layer has an impossible capacity");
    if (layer.shape.n_cells == 0 || layer.shape.n_cells > FILTER_MAX_TABLE_BYTES ||
        !layout->validate(&layer, previous) || layer.size_bytes > FILTER_MAX_TABLE_BYTES)
        return fail_with(STATUS_DAMAGED, "a layer has an impossible shape");
    *out = layer;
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
    struct age *age = spec->window_ms ? &state->age : &(struct age){0};
    enum status status =
        from.size == STORED_WINDOW_COUNTS_BYTES
            ? stored_load_age(from.data + 16, spec, age)
            : set_age((int64_t)load_u64(from.data + 16), age_max_left_ms(spec), spec, age);
    if (status != STATUS_OK)
        return status;
    state->layer.n_keys = n_keys;
    state->n_repeats = n_repeats;
    return STATUS_OK;
}

void stored_put_filter_counts(char *to, const struct filter *filter)
{
    store_u32(to, key_format_number(filter->spec->key_format));
    store_u64(to + 4, filter->more->n_deletes);
}

enum status stored_load_filter_counts(const char *from, struct filter *filter)
{
    struct filter_spec spec = *filter->spec;
    spec.key_format = key_format_of(spec.key_format.type, load_u32(from));
    if (spec.key_format.span != filter->spec->key_format.span)
        return fail_with(STATUS_DAMAGED, "the filter's key type has changed");
    if (plan_check_spec(filter->more->layout, &spec) != STATUS_OK)
        return STATUS_DAMAGED;
    if (state_is_default(&spec)) /* it has neither, and may be shared */
        return STATUS_OK;
    filter->more->spec = spec;
    filter->more->n_deletes = load_u64(from + 4);
    return STATUS_OK;
}
