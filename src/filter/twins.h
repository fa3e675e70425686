/* twins.h: filters that have both salted and unsalted layers. For src/filter only.
 *
 * Such bits cannot be joined, so a merge keeps the source's layers as *twins* of the destination's
 * own. Twins are listed in their order, and the nth shares the capacity of the nth own layer. They
 * take merges, but no adds. */
#pragma once

#include "filter/state.h"

static inline bool twins_include(const struct filter *filter, const struct layer *layer)
{
    return !layer->shape.salt != filter->spec->unsalted && filter->spec->window_ms == 0;
}

/* The layer that takes adds: the newest that is no twin. */
static inline struct layer_state *state_open_layer(const struct filter *filter)
{
    size_t index = filter->n_layers - 1;
    while (index > 0 && twins_include(filter, &filter->layers[index]->layer))
        index--;
    return filter->layers[index];
}

/* Copies, in order, the layers that are unsalted or those that are not. Returns how many. */
static inline size_t twins_pick(struct layer_state *const *layers, size_t n_layers, bool unsalted,
                                struct layer_state **out)
{
    size_t n_picked = 0;
    for (size_t i = 0; i < n_layers; i++)
        if (!layers[i]->layer.shape.salt == unsalted)
            out[n_picked++] = layers[i];
    return n_picked;
}

/* If `layer` is the nth of its sort in `of`: the nth unsalted, or salted, layer of `in`, or NULL.
 */
static inline struct layer_state *twins_match(const struct filter *of, const struct layer *layer,
                                              const struct filter *in, bool unsalted)
{
    struct layer_state *picked[FILTER_MAX_LAYERS];
    size_t number =
        twins_pick(of->layers, state_index_of(of, layer->serial), !layer->shape.salt, picked);
    return number < twins_pick(in->layers, in->n_layers, unsalted, picked) ? picked[number] : NULL;
}
