/* write.h: adding and deleting keys. Any thread may call. */
#pragma once

#include "engine/access.h"

/* Checks every key before it applies any. Then as filter_add() and filter_delete(), a slice at a
 * time; between slices it waits if the log is far behind. STATUS_BUSY says that the entry was
 * dropped, cleared or replaced since it was found: find the name again and repeat the call.
 * The bitmap may be NULL. */
enum status engine_add(struct access *access, struct entry *entry, const struct keys *keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied);
enum status engine_delete(struct access *access, struct entry *entry, const struct keys *keys,
                          uint8_t *removed, size_t *n_applied);
