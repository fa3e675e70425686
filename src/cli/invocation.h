/* invocation.h: filling a subcommand's settings from defaults, flags and a config file. */
#pragma once

#include "cli/subcommand.h"

/* Returns how many there are. */
size_t subcommand_options(const struct subcommand *subcommand,
                          struct placed_option out[MAX_OPTIONS]);

/* Reads the words after argv[0], which stay borrowed, and the file that an option named "config"
 * gives. Stops at --help, setting *wants_help. Call invocation_free() whatever the result. */
enum status invocation_parse(struct invocation *call, const struct subcommand *subcommand, int argc,
                             char **argv, bool *wants_help);
void invocation_free(struct invocation *call);

/* "; did you mean PREFIXname?" for the name nearest to `typed`, or nothing if none is near. */
struct short_text suggest_name(const char *typed, const char *prefix, const char *const *names,
                               size_t n_names);
