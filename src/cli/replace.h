/* replace.h: what a new filter may take the place of without --force. */
#pragma once

#include "cli/facts.h"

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
