/* plan.h: which specs are valid, and what all layouts share in sizing a layer. The rates of all of
 * a filter's layers add up to at most the spec's. For src/filter only. */
#pragma once

#include <math.h>

#include "filter/state.h"

/* A window is cut into this many spans of time. One more generation than that is ever alive. It
 * starts with a layer for steady traffic, and a second takes the rest of the window's capacity if
 * that all comes at once. */
enum { WINDOW_SPANS = 4, WINDOW_GENERATIONS = WINDOW_SPANS + 1, GENERATION_PLANNED_LAYERS = 2 };

/* `layout` is that of the spec's kind, or NULL. */
enum status plan_check_spec(const struct layout *layout, const struct filter_spec *spec);

/* The layer to follow these, which are all of a filter's or all of its newest generation's. Leaves
 * the serial 0. STATUS_FULL says why there can be none. */
enum status plan_next_layer(const struct filter *filter, struct layer_state *const *layers,
                            size_t n_layers, struct layer *out);

uint32_t plan_expansion(const struct filter_spec *spec, size_t index); /* over the layer before */
uint64_t plan_capacity(const struct filter_spec *spec, size_t index, const struct layer *previous);
enum status plan_check_size(double size_bytes); /* STATUS_NO_MEMORY past the largest table */

/* The share of absent keys whose digest is a member's. No table does better. */
static inline double plan_floor(uint64_t n_keys)
{
    return ldexp((double)n_keys, -64);
}

/* What a layer adds to its filter's rate once it is full. */
static inline double plan_full_rate(const struct layer *layer)
{
    return layout_of(layer->shape.kind)->rate(&layer->shape, (double)layer->capacity) +
           plan_floor(layer->capacity);
}
