/* change.h: the bytes of effects and descriptions, and writing them. For src/filter only.
 *
 * An effect is a type (u8), a layer's serial (u64), a size (u32) and that many bytes. Each sets
 * bits or states absolute values, so applying it twice, or to a later state, does no lasting harm.
 */
#pragma once

#include "filter/state.h"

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
};

enum {
    EFFECT_HEADER_BYTES = 13,
    STORED_SHAPE_BYTES = 19,  /* n_cells u64, capacity u64, n_stages, tag_bits, pair_bits u8 */
    STORED_COUNTS_BYTES = 24, /* n_keys u64, n_repeats u64, closes_ms i64 */
    STORED_WINDOW_COUNTS_BYTES = 32,
    STORED_AGE_BYTES = 16, /* closes_ms i64, left_ms i64 */
    STORED_FILTER_COUNTS_BYTES = 12,
    STORED_SLOT_BYTES = 12,
};

static inline size_t stored_counts_bytes(bool windowed)
{
    return windowed ? STORED_WINDOW_COUNTS_BYTES : STORED_COUNTS_BYTES;
}

void stored_put_shape(char *to, const struct layer *layer);
void stored_put_counts(char *to, const struct layer_state *state, bool windowed);
void stored_put_age(char *to, const struct age *age);
void stored_put_filter_counts(char *to, const struct filter *filter);

/* Each checks every field, and changes nothing if one is bad. `previous` is NULL for a first layer.
 */
enum status stored_load_shape(const char *from, enum filter_kind kind, const struct layer *previous,
                              struct layer *out);
enum status stored_load_counts(struct bytes from, const struct filter_spec *spec,
                               struct layer_state *state);
enum status stored_load_age(const char *from, const struct filter_spec *spec, struct age *age);
enum status stored_load_filter_counts(const char *from, struct filter *filter);

/* One write in progress. Start with the first two fields set and the rest zero. */
struct change {
    struct filter *filter;
    struct buffer *effects; /* NULL records nothing */
    struct buffer *undo;    /* NULL unless a cuckoo write may be taken back */
    struct filter_time now; /* windowed */
    struct layer_state *spares;
    size_t n_spares;
    bool filter_counts_changed, shed_changed;
    bool has_all_room;          /* for every effect to come */
    enum effect_type open_type; /* the last effect, which the next may join */
    uint64_t open_serial;
    size_t open_at;
};

/* Call before each change. Makes room for `size_bytes` of effects with their headers, and beyond
 * that for new layers, retirements and change_finish(), none of which can then fail. `undo` gets
 * `size_bytes` too. */
enum status change_reserve(struct change *change, size_t size_bytes);

enum status change_reserve_exactly(struct buffer *buffer, size_t size_bytes); /* NULL is fine */

/* Reserved bytes for the caller to fill; NULL if nothing is being recorded. */
char *change_append(struct change *change, enum effect_type type, uint64_t serial,
                    size_t size_bytes);

void change_append_layer(struct change *change, enum effect_type type);

/* Records the counts that changed, and frees the spare layers. */
void change_finish(struct change *change);
