/* merge.c: which filters can be merged. */
#include "filter/merge.h"

#include <inttypes.h>

#include "filter/change.h"
#include "filter/twins.h"

static enum status check_kinds(const struct filter *into, const struct filter *from)
{
    const struct layout *other =
        into->more->layout->merge_lines ? from->more->layout : into->more->layout;
    if (!other->merge_lines || other != into->more->layout)
        return fail_with(STATUS_WRONG_KIND, "only Bloom filters can be merged, not %s filters",
                         other->title);
    if (into->spec->window_ms != 0 || from->spec->window_ms != 0)
        return fail_with(STATUS_WRONG_KIND, "a filter with a window cannot be merged");
    if (into->more->frozen || from->more->frozen)
        return fail_with(STATUS_WRONG_KIND, "an imported filter cannot be merged");
    struct key_format a = into->spec->key_format, b = from->spec->key_format;
    if (a.type != b.type || a.span != b.span)
        return fail_with(STATUS_INVALID, "the key types differ: %s and %s", key_type_name(a).text,
                         key_type_name(b).text);
    if (a.hex_bytes != 0 && b.hex_bytes != 0 && a.hex_bytes != b.hex_bytes)
        return fail_with(STATUS_INVALID,
                         "the key lengths differ: %" PRIu32 " and %" PRIu32 " hex digits",
                         2 * a.hex_bytes, 2 * b.hex_bytes);
    return STATUS_OK;
}

static enum status fail_shapes(const struct filter_spec *a, const struct filter_spec *b)
{
    if (a->capacity != b->capacity)
        return fail_with(STATUS_INVALID,
                         "the shapes differ: the capacities are %" PRIu64 " and %" PRIu64,
                         a->capacity, b->capacity);
    if (a->error_rate != b->error_rate)
        return fail_with(STATUS_INVALID, "the shapes differ: the error rates are %g and %g",
                         a->error_rate, b->error_rate);
    if (a->expansion != b->expansion)
        return fail_with(STATUS_INVALID,
                         "the shapes differ: the expansions are %" PRIu32 " and %" PRIu32
                         " (0 is a filter that may not grow)",
                         a->expansion, b->expansion);
    return fail_with(STATUS_INVALID, "the shapes differ: %s",
                     a->default_sized != b->default_sized
                         ? "only one filter was created with a chosen capacity"
                         : "the tables have different sizes");
}

static bool have_same_table(const struct layer *a, const struct layer *b)
{
    return a->shape.n_cells == b->shape.n_cells && a->size_bytes == b->size_bytes;
}

static bool have_same_settings(const struct filter_spec *a, const struct filter_spec *b)
{
    return a->capacity == b->capacity && a->error_rate == b->error_rate &&
           a->expansion == b->expansion && a->default_sized == b->default_sized;
}

static size_t count_own_layers(const struct filter *filter)
{
    struct layer_state *own[FILTER_MAX_LAYERS];
    return twins_pick(filter->layers, filter->n_layers, filter->spec->unsalted, own);
}

enum status merge_begin(const struct filter *into, const struct filter *from, struct merge *out)
{
    enum status status = check_kinds(into, from);
    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < from->n_layers; i++) {
        const struct layer *layer = &from->layers[i]->layer;
        const struct layer_state *like = twins_match(from, layer, into, !layer->shape.salt);
        if (!like && !(like = twins_match(from, layer, into, into->spec->unsalted)))
            return fail_with(STATUS_INVALID,
                             "the shapes differ: the source has grown to %zu layers and the "
                             "destination has %zu; merge into the larger",
                             count_own_layers(from), count_own_layers(into));
        /* A twin has a table of its own, so the two may have been sized by different rules. */
        bool makes_twin = !like->layer.shape.salt != !layer->shape.salt;
        if (!have_same_table(&like->layer, layer) &&
            !(makes_twin && have_same_settings(into->spec, from->spec)))
            return fail_shapes(into->spec, from->spec);
    }
    *out = (struct merge){.n_layers = from->n_layers};
    return STATUS_OK;
}

static enum status add_twin(struct change *change, struct layer planned)
{
    planned.serial = state_newest(change->filter)->layer.serial + 1;
    planned.n_keys = 0;
    enum status status = change_reserve(change, 0);
    if (status == STATUS_OK)
        status = state_append_layer(change->filter, &planned);
    if (status != STATUS_OK)
        return fail_with(
            status, "an earlier filterd made just one of the two, so each keeps its tables: %s",
            status_message());
    change_append_layer(change, EFFECT_NEW_LAYER);
    return STATUS_OK;
}

enum status merge_step(struct merge *merge, struct filter *into, const struct filter *from,
                       struct buffer *effects)
{
    /* A write since merge_begin() may have fixed either filter's key length. */
    struct change change = {.filter = into, .effects = effects};
    const struct layer *layer = &from->layers[merge->layer]->layer;
    struct layer_state *like = twins_match(from, layer, into, !layer->shape.salt);
    enum status status = check_kinds(into, from);
    if (status == STATUS_OK && like &&
        !have_same_table(&like->layer, layer)) /* another merge made it */
        status = fail_shapes(into->spec, from->spec);
    if (status == STATUS_OK)
        status = like ? into->more->layout->merge_lines(&change, merge, like, layer)
                      : add_twin(&change, *layer);
    if (status != STATUS_OK)
        return status;
    if (into->spec->key_format.hex_bytes < from->spec->key_format.hex_bytes) {
        into->more->spec.key_format = from->spec->key_format;
        change.filter_counts_changed = true;
    }
    merge->done = merge->layer == merge->n_layers;
    change_finish(&change);
    return STATUS_OK;
}
