/* growth.h: whether a filter has room for more keys, and making it. For src/filter only. */
#pragma once

#include "filter/change.h"

/* How many more keys the newest layer takes. Copies use up only the capacity of a cuckoo filter
 * that may not grow. */
static inline uint64_t growth_room(const struct filter *filter)
{
    const struct layer_state *newest = state_newest(filter);
    uint64_t room = layer_room(&newest->layer);
    bool counts_copies = filter->spec.kind == FILTER_CUCKOO && filter->spec.expansion == 0;
    return counts_copies ? room - min_u64(room, newest->n_repeats) : room;
}

/* Makes and records the layer after the newest `n_siblings`: see plan_next_layer(). */
enum status growth_add_layer(struct change *change, size_t n_siblings);

/* Sets aside the layers that `n_keys` more need, so that growth_add_layer() cannot fail for them.
 * change_finish() frees those that were not used. */
enum status growth_reserve(struct change *change, uint64_t n_keys);
