/* replace.h: what a new filter may take the place of without --force, and when. */
#pragma once

#include "cli/remote.h"

/* A row of options, for settings that have a `bool force`. */
#define FORCE_OPTION(owner)                                                                        \
    {                                                                                              \
        "force", 0, OPTION_FLAG(owner, force),                                                     \
            .help = "Replace even something that is not a filter, a filter with over ten times "   \
                    "the keys, or one with another window."                                        \
    }

/* Until the keys are counted, later->n_keys may be any upper bound, such as this. */
#define REPLACE_KEYS_UNKNOWN UINT64_MAX

/* `later` is NULL if nothing is known of it yet. Includes filter_files_check_output(). */
enum status replace_check_file(const char *path, const struct facts *later, bool force);

enum status replace_check_name(struct filterd_client *client, const char *name,
                               const struct facts *later, bool force);

/* The subcommands that replace one filter file take turns, so that none writes back what it read
 * before another's change. Readers need no lock.
 *
 * Waits for its turn. disk_close() ends it, and is fine after a failure. All but `add` go on after
 * one: no `add` of this user's runs on a file that is absent, or cannot be written or locked. */
enum status file_lock_take(struct disk_file *lock, const char *path);

/* Whether the path still names the file that was locked. */
bool file_lock_is_current(const struct disk_file *lock);
