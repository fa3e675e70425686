/* image.c: a filter's description.
 *
 *    0  u8   kind                  24  u64  window_ms
 *    1  u8   key type              32  u32  reported_bucket_size
 *    2  u8   flags                 36  u32  reported_max_iterations
 *    3  u8   tag_bits              40  u32  hex_bytes
 *    4  u32  expansion             44  u64  n_deletes
 *    8  u64  capacity              52  u64  the first layer's serial
 *   16  f64  error_rate            60  u32  the number of layers
 *
 * Each layer's stored shape and counts (stored.h) follow, oldest first. With HAS_AGES, the counts
 * are a window's and have the layer's serial after them, and the age of what was shed comes last.
 * With HAS_FROZEN, the description of the frozen layers does (foreign/frozen.c).
 */
#include "filter/image.h"

#include "filter/foreign/frozen.h"
#include "filter/plan.h"
#include "filter/window.h"

enum { DEFAULT_SIZED = 1, HAS_AGES = 2, NO_RENEW = 4, HAS_FROZEN = 8 }; /* version 1 had only 1 */

enum {
    HEAD_BYTES = 64,
    LAYER_BYTES = STORED_SHAPE_BYTES + STORED_COUNTS_BYTES,
    SERIAL_AT = STORED_SHAPE_BYTES + STORED_WINDOW_COUNTS_BYTES,
    AGED_LAYER_BYTES = SERIAL_AT + sizeof(uint64_t),
};

static size_t layer_at(size_t index, bool has_ages)
{
    return HEAD_BYTES + index * (has_ages ? AGED_LAYER_BYTES : LAYER_BYTES);
}

static size_t description_bytes(size_t n_layers, bool has_ages)
{
    return layer_at(n_layers, has_ages) + (has_ages ? STORED_AGE_BYTES : 0);
}

void image_describe(const struct filter *filter, struct buffer *out)
{
    const struct filter_spec *spec = filter->spec;
    bool has_ages = spec->window_ms != 0;
    char *to = buffer_extend(out, description_bytes(filter->n_layers, has_ages));
    if (!to)
        return;
    to[0] = (char)spec->kind;
    to[1] = (char)spec->key_format.type;
    to[2] = (char)(spec->default_sized * DEFAULT_SIZED | has_ages * HAS_AGES |
                   spec->no_renew * NO_RENEW | (filter->more->frozen ? HAS_FROZEN : 0));
    to[3] = (char)spec->tag_bits;
    store_u32(to + 4, spec->expansion);
    store_u64(to + 8, spec->capacity);
    memcpy(to + 16, &spec->error_rate, sizeof spec->error_rate);
    store_u64(to + 24, spec->window_ms);
    store_u32(to + 32, spec->reported_bucket_size);
    store_u32(to + 36, spec->reported_max_iterations);
    stored_put_filter_counts(to + 40, filter);
    store_u64(to + 52, filter->layers[0]->layer.serial);
    store_u32(to + 60, (uint32_t)filter->n_layers);
    for (size_t i = 0; i < filter->n_layers; i++) {
        char *layer = to + layer_at(i, has_ages);
        stored_put_shape(layer, &filter->layers[i]->layer);
        stored_put_counts(layer + STORED_SHAPE_BYTES, filter->layers[i], has_ages);
        if (has_ages)
            store_u64(layer + SERIAL_AT, filter->layers[i]->layer.serial);
    }
    if (has_ages)
        stored_put_age(to + layer_at(filter->n_layers, true), &filter->more->shed);
    if (filter->more->frozen)
        frozen_describe(filter->more->frozen, out);
}

const struct layer *image_layer(const struct filter *filter, size_t index)
{
    if (index < filter->n_layers)
        return &filter->layers[index]->layer;
    return index == filter->n_layers && filter->more->frozen ? &filter->more->frozen->whole : NULL;
}

const struct layer *image_find_layer(const struct filter *filter, uint64_t serial)
{
    if (serial == FROZEN_SERIAL)
        return &filter->more->frozen->whole;
    const struct layer_state *state = state_find_layer(filter, serial);
    return state ? &state->layer : NULL;
}

bool image_next_copies(const struct filter *filter, uint64_t serial, uint64_t *cursor,
                       struct buffer *out)
{
    const struct layer_state *state = state_find_layer(filter, serial);
    return state && !state->ends_here && copies_next_piece(&state->copies, cursor, out);
}

struct description {
    struct filter_spec spec;
    uint64_t n_deletes;
    struct age shed;
    struct bytes frozen; /* NULL data if there are no such layers */
    size_t n_layers;
    struct layer_state layers[FILTER_MAX_LAYERS];
};

static enum status parse_spec(const char *from, struct filter_spec *spec)
{
    *spec = (struct filter_spec){
        .kind = (uint8_t)from[0],
        .key_format = key_format_of((uint8_t)from[1], load_u32(from + 40)),
        .default_sized = from[2] & DEFAULT_SIZED,
        .no_renew = from[2] & NO_RENEW,
        .tag_bits = (uint8_t)from[3],
        .expansion = load_u32(from + 4),
        .capacity = load_u64(from + 8),
        .window_ms = load_u64(from + 24),
        .reported_bucket_size = load_u32(from + 32),
        .reported_max_iterations = load_u32(from + 36),
    };
    memcpy(&spec->error_rate, from + 16, sizeof spec->error_rate);
    unsigned known_flags = DEFAULT_SIZED | (spec->window_ms ? HAS_AGES | NO_RENEW : HAS_FROZEN);
    if (((uint8_t)from[2] & ~known_flags) != 0 || spec->capacity > FILTER_MAX_COUNT)
        return fail_with(STATUS_DAMAGED, "the filter has an impossible flag or capacity");
    return plan_check_spec(layout_of(spec->kind), spec) == STATUS_OK ? STATUS_OK : STATUS_DAMAGED;
}

static enum status parse(struct bytes bytes, struct description *out)
{
    if (bytes.size < HEAD_BYTES)
        return fail_with(STATUS_DAMAGED, "the filter's description is cut short");
    enum status status = parse_spec(bytes.data, &out->spec);
    if (status != STATUS_OK)
        return status;
    out->n_deletes = load_u64(bytes.data + 44);
    uint64_t first_serial = load_u64(bytes.data + 52);
    out->n_layers = load_u32(bytes.data + 60);
    bool windowed = out->spec.window_ms != 0, has_ages = bytes.data[2] & HAS_AGES;
    if (out->n_layers == 0 ||
        out->n_layers > (windowed || out->spec.expansion ? FILTER_MAX_LAYERS : 2) ||
        first_serial > (windowed ? FILTER_MAX_COUNT : 0))
        return fail_with(STATUS_DAMAGED, "the filter has an impossible list of layers");
    size_t own_bytes = description_bytes(out->n_layers, has_ages);
    out->frozen = (struct bytes){0};
    if (bytes.data[2] & HAS_FROZEN && bytes.size > own_bytes)
        out->frozen = (struct bytes){bytes.data + own_bytes, bytes.size - own_bytes};
    else if (bytes.data[2] & HAS_FROZEN || bytes.size != own_bytes)
        return fail_with(STATUS_DAMAGED, "the description's size does not fit its %zu layers",
                         out->n_layers);

    for (size_t i = 0; status == STATUS_OK && i < out->n_layers; i++) {
        const char *from = bytes.data + layer_at(i, has_ages);
        struct layer_state *state = &out->layers[i];
        status = stored_load_shape(from, layout_of(out->spec.kind), out->spec.kind,
                                   i > 0 ? &state[-1].layer : NULL, &state->layer);
        struct bytes counts = {from + STORED_SHAPE_BYTES, stored_counts_bytes(has_ages)};
        if (status == STATUS_OK)
            status = stored_load_counts(counts, &out->spec, state);
        uint64_t serial = state->layer.serial =
            has_ages ? load_u64(from + SERIAL_AT) : first_serial + i;
        if (i == 0 ? serial != first_serial
                   : serial <= state[-1].layer.serial || serial > 2 * FILTER_MAX_COUNT)
            return fail_with(STATUS_DAMAGED, "the filter has an impossible list of layers");
    }
    if (status != STATUS_OK)
        return status;
    out->spec.unsalted = !out->layers[0].layer.shape.salt;
    bool may_grow = windowed || out->spec.expansion; /* if not, a second layer is a twin */
    if (!may_grow && out->n_layers > 1 && !out->layers[1].layer.shape.salt == out->spec.unsalted)
        return fail_with(STATUS_DAMAGED, "the filter has an impossible list of layers");
    out->shed = (struct age){0};
    if (has_ages)
        status =
            stored_load_age(bytes.data + layer_at(out->n_layers, true), &out->spec, &out->shed);
    return status;
}

enum status image_new_filter(struct bytes description, struct filter_memory memory,
                             struct filter **out)
{
    struct description parsed;
    struct filter *filter;
    enum status status = parse(description, &parsed);
    if (status == STATUS_OK)
        status = state_new(&parsed.spec, memory, !parsed.frozen.data && !parsed.n_deletes, &filter);
    if (status != STATUS_OK)
        return status;
    if (parsed.n_deletes != 0)
        filter->more->n_deletes = parsed.n_deletes;
    if (parsed.spec.window_ms != 0)
        filter->more->shed = parsed.shed;
    if (parsed.frozen.data && (status = frozen_load(filter, parsed.frozen)) != STATUS_OK) {
        filter_free(filter);
        return status;
    }
    for (size_t i = 0; i < parsed.n_layers; i++) {
        status = state_append_layer(filter, &parsed.layers[i].layer);
        if (status != STATUS_OK) {
            filter_free(filter);
            return status;
        }
        filter->layers[i]->n_repeats = parsed.layers[i].n_repeats;
        if (parsed.spec.window_ms != 0)
            filter->layers[i]->age = parsed.layers[i].age;
    }
    window_resume(filter);
    *out = filter;
    return STATUS_OK;
}

enum status image_load_copies(struct filter *filter, uint64_t serial, struct bytes copies)
{
    if (serial == FROZEN_SERIAL && copies.size == 0)
        return STATUS_OK;
    struct layer_state *state = state_find_layer(filter, serial);
    if (!state || (!filter->more->layout->counts_copies && copies.size > 0))
        return fail_with(STATUS_DAMAGED, "copy counts name no layer that has them");
    return state->ends_here ? STATUS_OK : copies_load(&state->copies, copies);
}
