/* early_expiry.h: what is left of filters that went on the word of the system's clock alone.
 *
 * A hidden filter is dropped when its name or its memory is needed. A marker, an empty filter, then
 * takes over its date. So the marker is hidden too, unless the clock goes back before that date. */
#pragma once

#include "engine/access.h"

/* Inside the change to the catalog that dropped such a filter. */
enum status early_expiry_note(struct access *access, int64_t at_unix_ms, int64_t kept_until_ms);

/* STATUS_LOST if keys may have gone early from the name of `entry`, or with NULL from any name. */
enum status early_expiry_check(struct engine *engine, const struct entry *entry);
