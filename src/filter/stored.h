/* stored.h: the fields that descriptions and effects share, as bytes. For src/filter only. */
#pragma once

#include "filter/state.h"

enum {
    STORED_SHAPE_BYTES = 19,  /* n_cells u64, capacity u64, n_stages, tag_bits, pair_bits u8 */
    STORED_COUNTS_BYTES = 24, /* n_keys u64, n_repeats u64, closes_ms i64 */
    STORED_WINDOW_COUNTS_BYTES = 32,
    STORED_AGE_BYTES = 16, /* closes_ms i64, left_ms i64 */
    STORED_FILTER_COUNTS_BYTES = 12,
};

static inline size_t stored_counts_bytes(bool windowed)
{
    return windowed ? STORED_WINDOW_COUNTS_BYTES : STORED_COUNTS_BYTES;
}

void stored_put_shape(char *to, const struct layer *layer);
void stored_put_counts(char *to, const struct layer_state *state, bool windowed);
void stored_put_age(char *to, const struct age *age);
void stored_put_filter_counts(char *to, const struct filter *filter);

/* Each checks every field, and changes nothing if one is bad. A first layer has no `previous`. */
enum status stored_load_shape(const char *from, const struct layout *layout, enum filter_kind kind,
                              const struct layer *previous, struct layer *out);
enum status stored_load_counts(struct bytes from, const struct filter_spec *spec,
                               struct layer_state *state);
enum status stored_load_age(const char *from, const struct filter_spec *spec, struct age *age);
enum status stored_load_filter_counts(const char *from, struct filter *filter);
