/* subcommand.h: what a subcommand declares. Its file defines `const struct subcommand
 * NAME_subcommand`, and program.c lists it. */
#pragma once

#include "cli/options.h"

enum { EXIT_USAGE = 2, SUBCOMMAND_MAX_GROUPS = 8, MAX_OPTIONS = 64 };

#define ARGUMENTS_ANY SIZE_MAX

/* An option as one subcommand has it. */
struct placed_option {
    const struct option_spec *spec;
    size_t offset;       /* of its field in the settings */
    const char *heading; /* if it is the first under one */
    enum { GIVEN_NOWHERE, GIVEN_AS_FLAG, GIVEN_IN_FILE } given;
};

/* One run of a subcommand. It all stays valid until `run` returns. */
struct invocation {
    void *settings;             /* zeros, then the defaults, then what the user gave */
    struct text_list arguments; /* what is left of the command line, in order */
    int exit_code;              /* for a run that succeeds, yet should not exit with 0 */
    bool misused;               /* set by fail_usage() */
    const struct subcommand *subcommand;
    struct placed_option options[MAX_OPTIONS];
    size_t n_options;
    struct text_list config_values; /* the text that settings from a file point into */
};

struct subcommand {
    const char *name;
    const char *summary;     /* a few words for the list in `filterd --help`, with no full stop */
    const char *usage;       /* what follows the name; one line for each form */
    const char *description; /* plain text, wrapped when shown; "\n" starts a paragraph, and one
                                that opens with a space is shown as it is, for examples */
    struct option_group groups[SUBCOMMAND_MAX_GROUPS];
    const struct subcommand *const *subcommands; /* only the program's; ends with NULL */
    size_t settings_bytes;
    size_t min_arguments, max_arguments;
    int failure_exit_code; /* 0 means 1 */
    /* A failure's message is printed for it. Standard output is flushed and checked afterwards. */
    enum status (*run)(struct invocation *call);
};

/* Whether the user set the option of this name, which must exist. */
bool option_given(const struct invocation *call, const char *name);

/* For options that do not go together: exits with EXIT_USAGE and points to --help. */
#define fail_usage(call, ...) ((call)->misused = true, fail_with(STATUS_INVALID, __VA_ARGS__))

/* The program's own options, such as --version, as a subcommand whose name is empty. */
extern const struct subcommand program_subcommand;

extern const struct subcommand build_subcommand, query_subcommand, add_subcommand, dedup_subcommand,
    info_subcommand, plan_subcommand, merge_subcommand, serve_subcommand, push_subcommand,
    pull_subcommand, import_subcommand, backup_subcommand, check_subcommand, bench_subcommand;

/* serve's --device and --memory, which --selftest shares. The fields lie in a struct gpu_options.
 */
extern const struct option_spec device_options[];
