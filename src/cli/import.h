/* import.h: the part of `filterd import` that copies from a RedisBloom server. */
#pragma once

#include "cli/remote.h"

/* Copies the filters of these names, or all if there is none, and stops at the first failure.
 * A negative `database` means 0, and that a copy of all fails if another has filters. */
enum status import_from_server(struct filterd_client *source, struct filterd_client *target,
                               const struct text_list *names, int64_t database, bool replaces);
