/* effects.h: what a write changed, as bytes for the log and for the card's copy.
 *
 * Effects hold digests, from which short keys can be worked out. Runs of them may be joined.
 * Replaying, in order, all effects since some moment onto a copy whose pieces were each taken at
 * any later time gives the filter exactly. */
#pragma once

#include "filter/filter.h"
#include "filter/gather.h"

/* Checks every field: STATUS_DAMAGED if the bytes are not effects on this filter. */
enum status effects_replay(struct filter *filter, struct bytes effects);

/* The same for a log, at a start or on a replica. Whatever the status, keys may be left in
 * `gather`, unless that is NULL. Retired layers may be kept for a card. */
enum status effects_apply(struct filter *filter, struct bytes effects, struct gather *gather,
                          bool keeps_retired);

/* Reports each run of table lines that `effects`, just made on `filter`, may have changed. */
typedef void effects_lines_fn(void *context, const struct layer *layer, uint64_t first_line,
                              uint64_t n_lines);
void effects_each_line(const struct filter *filter, struct bytes effects, effects_lines_fn *visit,
                       void *context);
