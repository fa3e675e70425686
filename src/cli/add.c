/* add.c: `filterd add`, from key files into a filter on a server or in a file. */
#include <inttypes.h>

#include "base/log.h"
#include "cli/add.h"

struct add_settings {
    const char *filter_path;
    bool prints_new;
    struct key_settings keys;
    struct remote_settings remote;
};

static void report(const struct adding *adding)
{
    const struct keyfile_totals *totals = keyfile_totals(adding->keyfile);
    struct short_text skipped = keyfile_skipped(totals);
    key_files_warn_short(totals, "they were not added");
    if (!adding->unprinted || skipped.text[0])
        log_info("added %" PRIu64 " keys, %" PRIu64 " new%s", totals->n_keys, adding->n_new,
                 skipped.text);
}

static enum status run_add(struct invocation *call)
{
    const struct add_settings *settings = call->settings;
    const char *path = settings->filter_path;
    if (path && settings->remote.server)
        return fail_usage(call, "give --filter or --server, not both");
    if (!path && call->arguments.n_items == 0)
        return fail_usage(call, "give the NAME of a server's filter, or --filter FILE");

    struct adding adding = {.call = call, .verb = settings->prints_new ? NULL : "adding"};
    enum status status = key_settings_resolve(&settings->keys, call, path ? 0 : 1, &adding.input);
    adding.input.wants_lines = adding.input.wants_line_keys = adding.input.takes_pieces = true;
    adding.input.wants_large_batches = !path;
    adding.input.prints_lines = settings->prints_new;
    if (status == STATUS_OK && settings->prints_new)
        status = unprinted_open(path != NULL, &adding.unprinted);
    if (status == STATUS_OK)
        status = path ? add_to_file(&adding, path)
                      : add_to_server(&adding, &settings->remote, call->arguments.items[0]);
    if (status == STATUS_OK)
        report(&adding);
    keyfile_close(adding.keyfile);
    unprinted_close(adding.unprinted);
    return status;
}

static const struct option_spec add_options[] = {
    {"filter", 0, OPTION_PATH(struct add_settings, filter_path),
     .help = "Add to this filter file, with no server: all the keys in one step, or none."},
    {"print-new", 0, OPTION_FLAG(struct add_settings, prints_new),
     .help = "Print each line whose key was new, once the server or the file has it. Adds to a "
             "server run at most 65,536 lines ahead of the output. An error or a signal names the "
             "lines that were added and not printed."},
    {0},
};

const struct subcommand add_subcommand = {
    .name = "add",
    .summary = "add keys to a filter on a server or in a file",
    .usage = "--server HOST:PORT NAME [INPUT...] [OPTION...]\n--filter FILE [INPUT...] [OPTION...]",
    .description =
        "Adds the keys of the inputs, or of standard input, in order, to a filter that exists. "
        "With --print-new it is a uniq that any number of processes can share.\n"
        "  extract-links | filterd add --server localhost:7379 seen --print-new | fetch\n"
        "  filterd add --filter seen.flt today.txt --print-new > new.txt",
    .groups = {{"Options", add_options, 0},
               {"Key files", key_options, offsetof(struct add_settings, keys)},
               {"Server", remote_options, offsetof(struct add_settings, remote)}},
    .settings_bytes = sizeof(struct add_settings),
    .max_arguments = ARGUMENTS_ANY,
    .run = run_add,
};
