/* gather.h: the logged changes to large tables, which the crew makes while the caller reads on.
 *
 * They commute with every other effect but those that take their layer away. One thread uses a
 * gather. It holds up to 16 MiB, and without that memory makes each change at once. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

struct effect_row;
struct layer_state;

/* Start with all but the first zero. */
struct gather {
    unsigned n_threads; /* 0 is one for each core */
    struct gathered *gathered;
};

/* For effects.c: replays one of a layout's effects, now or later. `gather` may be NULL. */
enum status gather_replay(struct gather *gather, const struct effect_row *row,
                          struct layer_state *state, struct bytes body);

/* Makes all the changes. Until then nobody may read those tables, unlock them or free them. */
void gather_settle(struct gather *gather);
void gather_free(struct gather *gather); /* settles first */
