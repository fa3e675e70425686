/* window.h: a windowed filter's generations. For src/filter only. */
#pragma once

#include "filter/change.h"

/* The layers that a lookup reads at one moment, oldest first: all, if there is no window. */
struct shown {
    bool everything; /* the time has come back for keys that were shed, so any key may be one */
    size_t n_layers;
    struct layer_state *layers[FILTER_MAX_LAYERS];
};

void window_show(const struct filter *filter, struct filter_time now, struct shown *out);

/* How many layers the newest generation has: all of them, if there is no window. */
size_t window_generation_layers(const struct filter *filter);
size_t window_n_generations(const struct filter *filter);

/* Call after stored ages were loaded. */
void window_resume(struct filter *filter);

/* A layer that goes before it is dead leaves its age behind. */
void window_keep_age(struct change *change, const struct layer_state *state);
void window_retire(struct change *change, size_t index);
bool window_shed_oldest(struct change *change); /* of the hidden layers, but never the newest */

/* Makes a layer like `planned`, as state_new_layer() does, in hidden ones' room if need be. */
enum status window_new_layer(struct change *change, const struct layer *planned,
                             struct layer_state **out);

/* turn.c: before an add to a window, sets change->now, and sees that a generation takes keys. */
enum status window_open(struct change *change);
