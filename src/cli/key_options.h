/* key_options.h: key files for build, query and add: their options, and reading by them. */
#pragma once

#include "cli/subcommand.h"
#include "input/keyfile.h"

struct key_settings {
    enum file_format format;
    const char *type, *column, *separator, *field, *comment;
    bool trims, keeps_spaces;
    uint64_t min_count;
};

extern const struct option_spec key_options[];

/* The inputs are the arguments from `first_input` on. */
enum status key_settings_resolve(const struct key_settings *settings, struct invocation *call,
                                 size_t first_input, struct keyfile_options *out);

enum status key_files_open(struct keyfile_options options, struct keyfile **out);

/* Opens the inputs in the format of a filter that exists, which --keys must not contradict. */
enum status key_files_open_for(struct key_format format, struct keyfile_options options,
                               struct keyfile **out);

typedef enum status key_batch_fn(void *context, const struct key_batch *batch);

/* Gives each batch to `take` until one fails. Shows progress under `verb`, unless that is NULL. */
enum status key_files_read(struct keyfile *keyfile, const char *verb, key_batch_fn *take,
                           void *context);

/* Warns of the records that gave no key, with `fate` to say what became of them. */
void key_files_warn_short(const struct keyfile_totals *totals, const char *fate);
