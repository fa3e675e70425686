/* effects.c: reading effects, whose bytes record.h describes. */
#include "filter/effects.h"

#include <assert.h>
#include <inttypes.h>

#include "filter/bloom/bloom.h"
#include "filter/bloom/probe.h"
#include "filter/cuckoo/table.h"
#include "filter/window.h"

struct effect {
    enum effect_type type;
    uint64_t serial;
    struct bytes body;
};

/* An effect's body is a head and then any number of items. */
static const struct effect_layout {
    size_t head_bytes, item_bytes;
    bool for_bloom, for_cuckoo, needs_window;
} layouts[] = {
    [EFFECT_NEW_LAYER] = {STORED_SHAPE_BYTES, 0, true, true, false},
    [EFFECT_RETIRE_BEFORE] = {0, 0, true, false, true},
    [EFFECT_LAYER_COUNTS] = {STORED_COUNTS_BYTES, 0, true, true, false},
    [EFFECT_FILTER_COUNTS] = {STORED_FILTER_COUNTS_BYTES, 0, true, true, false},
    [EFFECT_BLOOM_KEYS] = {0, sizeof(uint64_t), true, false, false},
    [EFFECT_BLOOM_LINES] = {sizeof(uint64_t), LINE_BYTES, true, false, false},
    [EFFECT_CUCKOO_SLOTS] = {0, STORED_SLOT_BYTES, false, true, false},
    [EFFECT_CUCKOO_COPIES] = {0, COPY_COUNT_BYTES, false, true, false},
    [EFFECT_WINDOW_COUNTS] = {STORED_WINDOW_COUNTS_BYTES, 0, true, false, true},
    [EFFECT_RETIRE] = {0, 0, true, false, true},
    [EFFECT_REPLACE_LAYER] = {STORED_SHAPE_BYTES, 0, true, false, true},
    [EFFECT_SHED] = {STORED_AGE_BYTES, 0, true, false, true},
};

static enum status take_effect(enum filter_kind kind, struct bytes *rest, struct effect *out)
{
    if (rest->size < EFFECT_HEADER_BYTES ||
        load_u32(rest->data + 9) > rest->size - EFFECT_HEADER_BYTES)
        return fail_with(STATUS_DAMAGED, "an effect is cut short");
    unsigned type = (uint8_t)rest->data[0];
    size_t size = load_u32(rest->data + 9);
    const struct effect_layout *layout = &layouts[type < COUNT_OF(layouts) ? type : EFFECT_NONE];
    if (!(kind == FILTER_BLOOM ? layout->for_bloom : layout->for_cuckoo))
        return fail_with(STATUS_DAMAGED, "a %s filter has no effect of type %u",
                         filter_kind_name(kind), type);
    size_t items_bytes = size - layout->head_bytes;
    if (size < layout->head_bytes ||
        (layout->item_bytes ? items_bytes % layout->item_bytes : items_bytes) != 0)
        return fail_with(STATUS_DAMAGED, "an effect of type %u cannot have %zu bytes", type, size);
    *out =
        (struct effect){type, load_u64(rest->data + 1), {rest->data + EFFECT_HEADER_BYTES, size}};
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
    enum status status = stored_load_shape(effect->body.data, filter->spec.kind, last, &planned);
    if (status != STATUS_OK)
        return status;
    planned.serial = effect->serial;
    return effect->type == EFFECT_REPLACE_LAYER ? state_replace_newest(filter, &planned)
                                                : state_append_layer(filter, &planned);
}

static void replay_bloom_keys(const struct filter *filter, const struct layer *layer,
                              struct bytes body)
{
    uint64_t digests[CHUNK_KEYS];
    for (size_t at = 0; at < body.size; at += sizeof digests) {
        size_t size = min_u64(body.size - at, sizeof digests);
        memcpy(digests, body.data + at, size);
        struct chunk_bits changed;
        bloom_set_chunk(filter->simd, layer, digests, size / sizeof *digests, &changed);
    }
}

static enum status replay_bloom_lines(const struct layer *layer, struct bytes body)
{
    uint64_t first_line = load_u64(body.data), n_lines = body.size / LINE_BYTES;
    uint64_t n_table_lines = layer->size_bytes / LINE_BYTES;
    if (first_line > n_table_lines || n_lines > n_table_lines - first_line)
        return fail_with(STATUS_DAMAGED, "an effect's lines lie outside the table");
    uint64_t *words = (uint64_t *)layer->table + first_line * BLOOM_BLOCK_WORDS;
    for (size_t i = 0; i < n_lines * BLOOM_BLOCK_WORDS; i++)
        words[i] |= load_u64(body.data + (1 + i) * sizeof *words);
    return STATUS_OK;
}

static enum status replay_cuckoo_slots(const struct layer *layer, struct bytes body)
{
    unsigned tag_bits = layer->shape.tag_bits;
    for (size_t at = 0; at < body.size; at += STORED_SLOT_BYTES) {
        uint64_t slot = load_u64(body.data + at);
        uint32_t tag = load_u32(body.data + at + 8);
        if (slot / CUCKOO_BUCKET_SLOTS >= layer->shape.n_cells ||
            tag != cuckoo_low_bits(tag, tag_bits))
            return fail_with(STATUS_DAMAGED, "an effect's slot or tag does not fit the table");
        cuckoo_slot_put(layer->table, tag_bits, slot, tag);
    }
    return STATUS_OK;
}

static enum status replay(struct filter *filter, const struct effect *effect)
{
    if (layouts[effect->type].needs_window && filter->spec.window_ms == 0)
        return fail_with(STATUS_DAMAGED, "a filter with no window has no effect of type %u",
                         effect->type);
    if (effect->type == EFFECT_FILTER_COUNTS)
        return stored_load_filter_counts(effect->body.data, filter);
    if (effect->type == EFFECT_SHED)
        return stored_load_age(effect->body.data, &filter->spec, &filter->shed);
    if (effect->type == EFFECT_NEW_LAYER || effect->type == EFFECT_REPLACE_LAYER)
        return replay_new_layer(filter, effect);
    if (effect->serial > state_newest(filter)->layer.serial)
        return fail_with(STATUS_DAMAGED, "an effect names layer %" PRIu64 ", which does not exist",
                         effect->serial);
    size_t index = state_index_of(filter, effect->serial);
    if (index == filter->n_layers)
        return STATUS_OK; /* retired before the copy was described */
    struct layer_state *state = filter->layers[index];

    switch (effect->type) {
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
        return stored_load_counts(effect->body, &filter->spec, state);
    case EFFECT_BLOOM_KEYS:
        replay_bloom_keys(filter, &state->layer, effect->body);
        return STATUS_OK;
    case EFFECT_BLOOM_LINES:
        return replay_bloom_lines(&state->layer, effect->body);
    case EFFECT_CUCKOO_SLOTS:
        return replay_cuckoo_slots(&state->layer, effect->body);
    default:
        assert(effect->type == EFFECT_CUCKOO_COPIES);
        return copies_load(&state->copies, effect->body);
    }
}

enum status effects_replay(struct filter *filter, struct bytes effects)
{
    enum status status = STATUS_OK;
    while (status == STATUS_OK && effects.size > 0) {
        struct effect effect;
        status = take_effect(filter->spec.kind, &effects, &effect);
        if (status == STATUS_OK)
            status = replay(filter, &effect);
        filter_free_retired(filter);
    }
    window_resume(filter);
    return status;
}

/* ---- Changed lines ---- */

static void visit_lines(const struct layer *layer, const struct effect *effect,
                        effects_lines_fn *visit, void *context)
{
    const struct layer_shape *shape = &layer->shape;
    struct bytes body = effect->body;
    if (effect->type == EFFECT_BLOOM_LINES)
        visit(context, layer, load_u64(body.data), body.size / LINE_BYTES);
    if (effect->type == EFFECT_CUCKOO_SLOTS)
        for (size_t at = 0; at < body.size; at += STORED_SLOT_BYTES)
            visit(context, layer, load_u64(body.data + at) * (shape->tag_bits / 8) / LINE_BYTES, 1);
    if (effect->type == EFFECT_BLOOM_KEYS)
        for (size_t at = 0; at < body.size; at += sizeof(uint64_t))
            for (unsigned stage = 0; stage < shape->n_stages; stage++) {
                uint64_t hash = bloom_stage_hash(load_u64(body.data + at), stage);
                visit(context, layer, stage * shape->n_cells + bloom_block(hash, shape->n_cells),
                      1);
            }
}

void effects_each_line(const struct filter *filter, struct bytes effects, effects_lines_fn *visit,
                       void *context)
{
    struct effect effect;
    while (effects.size > 0 && take_effect(filter->spec.kind, &effects, &effect) == STATUS_OK) {
        const struct layer_state *state = state_find_layer(filter, effect.serial);
        if (state)
            visit_lines(&state->layer, &effect, visit, context);
    }
    assert(effects.size == 0);
}
