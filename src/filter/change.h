/* change.h: one write to a filter, and the effects that it appends. For src/filter only.
 *
 * An effect is a type (u8), a layer's serial (u64), a size (u32) and that many bytes. Each sets
 * bits or states absolute values, so applying it twice, or to a later state, does no lasting harm.
 */
#pragma once

#include "filter/stored.h"

enum effect_type {
    EFFECT_NONE,
    EFFECT_NEW_LAYER,     /* a stored shape */
    EFFECT_RETIRE_BEFORE, /* nothing; only in version 1 */
    EFFECT_LAYER_COUNTS,  /* stored counts */
    EFFECT_FILTER_COUNTS, /* hex_bytes u32, n_deletes u64; the serial is 0 */
    EFFECT_BLOOM_KEYS,    /* digests, u64 each */
    EFFECT_BLOOM_LINES,   /* the first line u64, then lines to OR in */
    EFFECT_CUCKOO_SLOTS,  /* each a slot u64 and its tag u32 */
    EFFECT_CUCKOO_COPIES, /* stored copy counts */
    EFFECT_WINDOW_COUNTS, /* stored counts, then left_ms i64 */
    EFFECT_RETIRE,        /* nothing */
    EFFECT_REPLACE_LAYER, /* a stored shape, which retires the layer before it */
    EFFECT_SHED,          /* a stored age; the serial is 0 */
    EFFECT_FROZEN_SLOTS,  /* see foreign/frozen.h; the serial is 0 */
    N_EFFECT_TYPES,
};

enum { EFFECT_HEADER_BYTES = 13 };

struct stripe_lock;

/* A layout's own type of effect, on one layer. Its body is a head and then any number of items. */
struct effect_row {
    size_t head_bytes, item_bytes;
    /* With `replay_part`, it only checks the body. */
    enum status (*replay)(struct layer_state *state, struct bytes body);
    /* NULL if it changes no line. */
    void (*each_line)(const struct layer *layer, struct bytes body, effects_lines_fn *visit,
                      void *context);
    /* NULL unless its items are digests that any threads may set, in any order. See gather.h. */
    void (*replay_shared)(struct stripe_lock *locks, const struct layer *layer,
                          const uint64_t *digests, size_t n_keys);
    /* For any other that changes the table: writes what effect_part() gives to `part`. */
    void (*replay_part)(const struct layer *layer, struct bytes body, unsigned part,
                        unsigned n_parts);
};

/* Runs of 256 lines or slots take turns. `n_parts` is a power of two. */
static inline unsigned effect_part(uint64_t index, unsigned n_parts)
{
    return index / 256 & (n_parts - 1);
}

/* One write in progress. Start with the first two fields set and the rest zero. */
struct change {
    struct filter *filter;
    struct buffer *effects; /* NULL if nobody wants them */
    struct buffer *undo;    /* NULL unless the write may be taken back */
    struct filter_time now; /* windowed */
    struct layer_state *spares;
    size_t n_spares;
    bool filter_counts_changed, shed_changed;
    bool has_all_room;          /* for every effect to come */
    enum effect_type open_type; /* the last effect, which the next may join */
    uint64_t open_serial;
    size_t open_at;
};

/* Call before each step. Makes room for `size_bytes` of effects with their headers, and beyond
 * that for new layers, retirements and change_finish(), none of which can then fail. `undo` gets
 * `size_bytes` too. */
enum status change_reserve(struct change *change, size_t size_bytes);

enum status change_reserve_exactly(struct buffer *buffer, size_t size_bytes); /* NULL is fine */

/* Reserved bytes for the caller to fill; NULL if nobody wants effects. Items join the last effect
 * if they continue its list. An effect with a head is no list, and takes change_append_one(). */
char *change_append(struct change *change, enum effect_type type, uint64_t serial,
                    size_t size_bytes);
char *change_append_one(struct change *change, enum effect_type type, uint64_t serial,
                        size_t size_bytes);

void change_append_layer(struct change *change, enum effect_type type);

/* Appends the counts that changed, and frees the spare layers. */
void change_finish(struct change *change);
