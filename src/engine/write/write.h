/* write.h: adding and deleting keys, and merging filters. Any thread may call. */
#pragma once

#include "engine/access.h"
#include "engine/lookup/groups.h"

/* Checks every key before it applies any. Then as filter_add() and filter_delete(), a slice at a
 * time; between slices it waits if the log is far behind. STATUS_BUSY says that the entry was
 * dropped, cleared or replaced since it was found: find the name again and repeat the call.
 * The bitmap may be NULL. */
enum status engine_add(struct access *access, struct entry *entry, const struct keys *keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied);
enum status engine_delete(struct access *access, struct entry *entry, const struct keys *keys,
                          uint8_t *removed, size_t *n_applied);

/* Lookups in the filter wait while a group is added: this many keys take a fraction of a second. */
enum { GROUP_MAX_ADDED_KEYS = 1 << 22 };

/* As filter_add_groups(), a slice of whole groups at a time. `receipts` may be NULL. On failure,
 * both outputs are valid for the *n_applied groups before it. STATUS_BUSY is as for engine_add().
 */
enum status engine_add_groups(struct access *access, struct entry *entry, const struct keys *keys,
                              struct groups groups, double max_seen_share, const void *receipts,
                              uint8_t *added, void *hits, size_t *n_applied);

/* The union of filters of one shape. Blocks. Checks every source before it changes anything.
 * Lookups and adds go on, and none is lost. *error_rate is the estimate for `name` afterwards. */
enum status engine_merge(struct access *access, struct bytes name, const struct bytes *sources,
                         size_t n_sources, double *error_rate);
