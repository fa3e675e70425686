/* gather.h: the logged keys of many commits, whose bits the crew sets while the caller reads on.
 *
 * Setting a key's bits commutes with every effect but those that take its layer away. One thread
 * uses a gather. It holds up to 8 MiB, and without that memory sets each key at once. */
#pragma once

#include "base/bytes.h"

struct effect_row;
struct layer_state;

/* Start with all but the first zero. */
struct gather {
    unsigned n_threads; /* 0 is one for each core */
    struct gathered *gathered;
};

/* For effects.c. Call it for each of a layout's effects. False if the caller is to replay it. */
bool gather_take(struct gather *gather, const struct effect_row *row, struct layer_state *state,
                 struct bytes digests);

/* Sets all that was taken. Until then nobody may read those tables, unlock them or free them. */
void gather_settle(struct gather *gather);
void gather_free(struct gather *gather); /* settles first */
