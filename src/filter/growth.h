/* growth.h: whether a filter has room for more keys, and making it. For src/filter only. */
#pragma once

#include "filter/change.h"

/* How many more keys the filter takes before it must grow or refuse. The only check of room. */
static inline uint64_t growth_room(const struct filter *filter)
{
    return filter->more->layout->room ? filter->more->layout->room(filter) : 0;
}

/* Makes and lists the layer after the newest `n_siblings`: see plan_next_layer(). */
enum status growth_add_layer(struct change *change, size_t n_siblings);

/* Sets aside the layers that `n_keys` more need, so that growth_add_layer() cannot fail for them.
 * change_finish() frees those that were not used. */
enum status growth_reserve(struct change *change, uint64_t n_keys);
