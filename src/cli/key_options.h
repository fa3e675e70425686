/* key_options.h: the options that say where the keys are in a file, for build, query and add. */
#pragma once

#include "cli/subcommand.h"
#include "input/keyfile.h"

struct key_settings {
    enum key_type type;
    enum file_format format;
    const char *column, *separator, *field, *comment;
    bool trims, keeps_spaces;
    uint64_t min_count;
};

extern const struct option_spec key_options[];

/* The inputs are the arguments from `first_input` on. */
enum status key_settings_resolve(const struct key_settings *settings, struct invocation *call,
                                 size_t first_input, struct keyfile_options *out);

/* Takes the format of a filter that exists, which --keys must not contradict. */
enum status key_settings_adopt(const struct invocation *call, struct key_format format,
                               struct keyfile_options *options);
