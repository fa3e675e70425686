/* stripes.h: Bloom adds that several threads make to one filter at once.
 *
 * The newest layer is cut into stripes, and an add visits them in order. If each stripe has one
 * visitor at a time and no add overtakes another, then answers, bits and effects are those of the
 * adds made one after another. Nothing else may use the filter meanwhile. */
#pragma once

#include "filter/filter.h"

enum { FILTER_STRIPES = 32, STRIPED_MAX_KEYS = 16384 };

/* Scratch memory for one thread's adds, one at a time. */
struct striped_add;

enum status striped_add_new(struct striped_add **out);
void striped_add_free(struct striped_add *add); /* NULL is fine */

/* How many keys striped adds may bring in all; 0 if the filter takes none. Ask before any starts.
 */
uint64_t stripes_room(const struct filter *filter);

/* Sorts the keys by stripe, and changes nothing. `digests` and `effects` stay borrowed. After
 * STATUS_OK, visit every stripe and then finish. */
enum status striped_add_begin(struct striped_add *add, struct filter *filter,
                              const uint64_t *digests, size_t n_keys, struct buffer *effects);
void striped_add_visit(struct striped_add *add, unsigned stripe);
void striped_add_finish(struct striped_add *add); /* counts as one more stripe */

/* After the finish. Needs neither the filter nor a turn. */
void striped_add_answers(const struct striped_add *add, uint8_t *was_new);
