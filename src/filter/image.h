/* image.h: a filter as bytes, for files and dumps. It has three parts, all little-endian:
 *
 *   the description   spec, layer list, counts and window state
 *   each layer's table, as it lies in memory
 *   each layer's copy counts, if the layout has them
 *
 * Writes may go on between the description and any two pieces of the rest, if the reader then
 * replays all effects since a moment no later than the description (effects.h).
 *
 * No table contents can cause an access out of bounds or a hang, so tables need no check but a
 * checksum. Everything else is checked here. */
#pragma once

#include "filter/copies.h"
#include "filter/filter.h"

/* ---- Writing. Appends set out->failed if they do not fit. ---- */

void image_describe(const struct filter *filter, struct buffer *out);

/* The filter's layers, then the one table of any frozen ones, and then NULL. */
const struct layer *image_layer(const struct filter *filter, size_t index);

/* NULL once the layer has left the window; zeros may then stand for the rest of its table. */
const struct layer *image_find_layer(const struct filter *filter, uint64_t serial);

/* Appends the next piece of a layer's copy counts: under 1 MiB unless keys were chosen to collide,
 * and perhaps empty. Start with *cursor 0. Returns false, having appended nothing, when there are
 * no more, at once if the layout counts no copies. */
bool image_next_copies(const struct filter *filter, uint64_t serial, uint64_t *cursor,
                       struct buffer *out);

/* ---- Reading. Bad bytes give STATUS_DAMAGED. ---- */

/* Makes the filter described, with zeroed tables to load into and no copy counts. It checks every
 * field first, and touches no table: an allocator that hands out none gives the sizes for free. */
enum status image_new_filter(struct bytes description, struct filter_memory memory,
                             struct filter **out);

/* Takes pieces from image_next_copies(), joined or cut at any multiple of COPY_COUNT_BYTES. */
enum status image_load_copies(struct filter *filter, uint64_t serial, struct bytes copies);
