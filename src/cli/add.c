/* add.c: `filterd add`, from key files into a filter on a server or in a file. */
#include <inttypes.h>

#include "base/bitmap.h"
#include "base/log.h"
#include "cli/add_target.h"
#include "cli/key_options.h"
#include "cli/progress.h"

struct add_settings {
    const char *filter_path;
    bool prints_new;
    struct key_settings keys;
    struct remote_settings remote;
};

struct outcome {
    struct keyfile_totals totals;
    uint64_t n_new;
};

static enum status add_keys(struct add_target *target, const struct keyfile_options *input,
                            struct outcome *out)
{
    struct keyfile *keyfile;
    enum status status = keyfile_open(input, &keyfile);
    if (status != STATUS_OK)
        return status;
    const struct keyfile_totals *totals = keyfile_totals(keyfile);
    struct progress progress = progress_start("adding");
    struct key_batch *batch;
    while (status == STATUS_OK && (status = keyfile_next(keyfile, &batch)) == STATUS_OK && batch) {
        status = target->put(target, batch, totals->format);
        if (status == STATUS_OK)
            out->n_new += bitmap_count(batch->answers, 0, batch->n_keys);
        keyfile_release(keyfile);
        if (!input->prints_lines)
            progress_show(&progress, totals->read_bytes, totals->input_bytes, totals->n_keys);
    }
    progress_end(&progress);
    out->totals = *totals;
    keyfile_close(keyfile);
    return status;
}

static enum status add_to(struct add_target *target, const struct invocation *call,
                          struct keyfile_options *input)
{
    struct outcome outcome = {0};
    enum status status = key_settings_adopt(call, target->format, input);
    if (status == STATUS_OK)
        status = add_keys(target, input, &outcome);
    status = target->finish(target, status);
    struct short_text skipped = keyfile_skipped(&outcome.totals);
    if (status == STATUS_OK && (!input->prints_lines || skipped.text[0]))
        log_info("added %" PRIu64 " keys, %" PRIu64 " new%s", outcome.totals.n_keys, outcome.n_new,
                 skipped.text);
    return status;
}

static enum status run_add(struct invocation *call)
{
    const struct add_settings *settings = call->settings;
    const char *path = settings->filter_path;
    if (path && settings->remote.server)
        return fail_usage(call, "give --filter or --server, not both");
    if (!path && call->arguments.n_items == 0)
        return fail_usage(call, "give the NAME of a server's filter, or --filter FILE");

    struct keyfile_options input;
    struct unprinted *unprinted = NULL;
    struct add_target *target = NULL;
    enum status status = key_settings_resolve(&settings->keys, call, path ? 0 : 1, &input);
    input.wants_lines = true;
    input.wants_large_batches = !path;
    input.prints_lines = settings->prints_new;
    if (status == STATUS_OK && settings->prints_new)
        status = unprinted_open(path != NULL, &unprinted);
    if (status == STATUS_OK)
        status = path ? add_file_open(path, unprinted, &target)
                      : add_server_open(&settings->remote, call, call->arguments.items[0],
                                        unprinted, &target);
    if (status == STATUS_OK)
        status = add_to(target, call, &input);
    unprinted_close(unprinted);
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
