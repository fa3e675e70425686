/* frozen.c: making, checking and storing frozen layers. Their description is
 *
 *   scheme u32 | number of layers u32 | keys u64 | error rate f64
 *
 * and then for each layer: bytes u64 | cells u64 | probes u32. */
#include "filter/foreign/frozen.h"

#include <inttypes.h>

enum { HEAD_BYTES = 24, LAYER_BYTES = 20 };

enum status frozen_new(struct filter *filter, enum frozen_scheme scheme, uint64_t n_layers)
{
    if (n_layers == 0 || n_layers > FROZEN_MAX_LAYERS)
        return fail_with(STATUS_DAMAGED, "an imported filter has 1 to %d layers, not %" PRIu64,
                         FROZEN_MAX_LAYERS, n_layers);
    uint64_t size_bytes = frozen_own_bytes(n_layers);
    filter->more->frozen = state_take_memory(filter->budget, size_bytes, size_bytes);
    if (!filter->more->frozen)
        return STATUS_NO_MEMORY;
    filter->more->frozen->scheme = scheme;
    filter->more->frozen->n_layers = n_layers;
    return STATUS_OK;
}

static bool is_possible(const struct frozen *frozen, const struct frozen_layer *layer)
{
    uint64_t n_cells = layer->n_cells;
    if (layer->size_bytes > FILTER_MAX_TABLE_BYTES || n_cells == 0 || layer->n_probes == 0 ||
        layer->n_probes > FROZEN_MAX_PROBES)
        return false;
    if (scheme_kind(frozen->scheme) == FILTER_BLOOM)
        return n_cells <= 8 * layer->size_bytes;
    /* A delete is safe only if keys that collide in a layer do so in every older one. */
    return n_cells <= layer->size_bytes && n_cells * layer->n_probes == layer->size_bytes &&
           (n_cells & (n_cells - 1)) == 0 &&
           (layer == frozen->layers || n_cells >= layer[-1].n_cells);
}

enum status frozen_attach(struct filter *filter)
{
    struct frozen *frozen = filter->more->frozen;
    const struct filter_spec *spec = filter->spec;
    bool is_sound = frozen->scheme < N_SCHEMES && scheme_kind(frozen->scheme) == spec->kind &&
                    spec->key_format.type == KEY_TEXT && spec->window_ms == 0 &&
                    frozen->n_keys <= FILTER_MAX_COUNT && frozen->error_rate >= 0 &&
                    frozen->error_rate <= 1;
    for (size_t i = 0; is_sound && i < frozen->n_layers; i++) {
        frozen->layers[i].offset = frozen->used_bytes;
        frozen->used_bytes += frozen->layers[i].size_bytes;
        is_sound = is_possible(frozen, &frozen->layers[i]);
    }
    if (!is_sound || frozen->used_bytes > FILTER_MAX_TABLE_BYTES)
        return fail_with(STATUS_DAMAGED, "an imported layer has an impossible shape");

    struct filter_memory memory = {filter->budget, filter->more->tables};
    struct layer whole = {FROZEN_SERIAL, .allocator = memory.tables,
                          .size_bytes = round_up(frozen->used_bytes + 7, LINE_BYTES)};
    enum status status = budget_take(memory.budget, whole.size_bytes);
    if (status != STATUS_OK)
        return status;
    status = memory.tables->alloc(memory.tables->context, whole.size_bytes, &whole.table);
    if (status == STATUS_OK)
        frozen->whole = whole;
    else
        budget_give(memory.budget, whole.size_bytes);
    return status;
}

void frozen_describe(const struct frozen *frozen, struct buffer *out)
{
    char *to = buffer_extend(out, HEAD_BYTES + frozen->n_layers * LAYER_BYTES);
    if (!to)
        return;
    store_u32(to, frozen->scheme);
    store_u32(to + 4, (uint32_t)frozen->n_layers);
    store_u64(to + 8, frozen->n_keys);
    memcpy(to + 16, &frozen->error_rate, sizeof frozen->error_rate);
    for (size_t i = 0; i < frozen->n_layers; i++) {
        char *layer = to + HEAD_BYTES + i * LAYER_BYTES;
        store_u64(layer, frozen->layers[i].size_bytes);
        store_u64(layer + 8, frozen->layers[i].n_cells);
        store_u32(layer + 16, frozen->layers[i].n_probes);
    }
}

enum status frozen_load(struct filter *filter, struct bytes description)
{
    const char *from = description.data;
    if (description.size < HEAD_BYTES ||
        description.size != HEAD_BYTES + (size_t)load_u32(from + 4) * LAYER_BYTES)
        return fail_with(STATUS_DAMAGED, "the description's size does not fit its frozen layers");
    enum status status = frozen_new(filter, load_u32(from), load_u32(from + 4));
    if (status != STATUS_OK)
        return status;
    struct frozen *frozen = filter->more->frozen;
    frozen->n_keys = load_u64(from + 8);
    memcpy(&frozen->error_rate, from + 16, sizeof frozen->error_rate);
    for (size_t i = 0; i < frozen->n_layers; i++) {
        const char *layer = from + HEAD_BYTES + i * LAYER_BYTES;
        frozen->layers[i] =
            (struct frozen_layer){load_u64(layer), load_u64(layer + 8), load_u32(layer + 16), 0};
    }
    return frozen_attach(filter);
}

enum status frozen_replay(struct frozen *frozen, struct bytes body)
{
    for (size_t at = 0; at < body.size; at += FROZEN_SLOT_BYTES) {
        uint64_t offset = load_u64(body.data + at), n_keys = load_u64(body.data + at + 8);
        if (!frozen || frozen->scheme != SCHEME_REDIS_CUCKOO || offset >= frozen->used_bytes ||
            n_keys > FILTER_MAX_COUNT)
            return fail_with(STATUS_DAMAGED, "an effect names a frozen slot that does not exist");
        ((uint8_t *)frozen->whole.table)[offset] = 0;
        frozen->n_keys = n_keys;
    }
    return STATUS_OK;
}
