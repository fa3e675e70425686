/* file_lock.h: the subcommands that replace one filter file take turns, so that none writes back
 * what it read before another's change. Readers need no lock. */
#pragma once

#include "store/disk.h"

/* Waits for its turn. disk_close() ends it, and is fine after a failure. All but `add` go on after
 * one: no `add` of this user's runs on a file that is absent, or cannot be written or locked. */
enum status file_lock_take(struct disk_file *lock, const char *path);

/* Whether the path still names the file that was locked. */
bool file_lock_is_current(const struct disk_file *lock);
