/* add.c: `filterd add`, from key files into a filter on a server.
 *
 * One request is out at a time, so that the keys added are always the input's first ones. */
#include <inttypes.h>

#include "base/bitmap.h"
#include "base/buffer.h"
#include "base/log.h"
#include "cli/digest_set.h"
#include "cli/facts.h"
#include "cli/key_options.h"
#include "cli/line_output.h"
#include "cli/progress.h"
#include "cli/remote.h"

struct add_settings {
    bool prints_new;
    struct key_settings keys;
    struct remote_settings remote;
};

struct add {
    const char *name;
    bool prints_new;
    struct filterd_client *client;
    struct key_format format;     /* as the server knows it */
    struct buffer present_before; /* a bitmap for the batch at hand */
    uint64_t n_new;
};

/* Digests do not show how long the keys were, so a new hex filter is told by an empty batch. */
static enum status fix_hex_length(struct add *add, struct key_format format)
{
    if (format.hex_bytes == add->format.hex_bytes)
        return STATUS_OK;
    add->format = format;
    struct filterd_keys none = filterd_keys_width("", format.hex_bytes, 0);
    return (enum status)filterd_client_add(add->client, add->name, &none, NULL, NULL);
}

/* A refusal says how many keys were applied, but not which were new. Unless they are printed now,
 * nobody ever will, so the lookup made before the add stands in for the answers. */
static enum status print_applied(const struct add *add, struct key_batch *batch, size_t n_applied)
{
    struct digest_set printed = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < n_applied; i++) {
        uint64_t digest = batch->digests[i];
        size_t n_new = !bitmap_get((const uint8_t *)add->present_before.data, i);
        status = digest_set_keep_new(&printed, &digest, &n_new);
        bitmap_put(batch->answers, i, n_new > 0);
    }
    digest_set_free(&printed);
    return status == STATUS_OK ? line_output_print(batch, n_applied, true, true) : status;
}

static enum status fail_part_way(const struct add *add, struct key_batch *batch, size_t n_applied,
                                 enum status failure)
{
    if (add->prints_new) {
        enum status status = print_applied(add, batch, n_applied);
        if (status != STATUS_OK)
            return status;
    }
    const char *file = batch->file_name;
    uint64_t line = key_batch_line_number(batch, min_u64(n_applied, batch->n_keys - 1));
    if (failure == STATUS_FULL || failure == STATUS_NO_MEMORY || failure == STATUS_READ_ONLY ||
        failure == STATUS_NOT_FOUND || failure == STATUS_DENIED)
        return fail_with(failure, "%s: line %" PRIu64 " and those after it were not added: %s",
                         file, line, status_message());
    return fail_with(failure,
                     "%s: lines %" PRIu64 " to %" PRIu64 " may have been added%s, and those after "
                     "them were not: %s",
                     file, line, key_batch_line_number(batch, batch->n_keys - 1),
                     add->prints_new ? " without being printed" : "", status_message());
}

static enum status look_before(struct add *add, const struct filterd_keys *keys)
{
    if (!buffer_reserve(&add->present_before, bitmap_bytes(keys->n_keys)))
        return STATUS_NO_MEMORY;
    return (enum status)filterd_client_query(add->client, add->name, keys,
                                             (uint8_t *)add->present_before.data);
}

static enum status add_batch(struct add *add, struct key_batch *batch, struct key_format format)
{
    if (batch->n_keys == 0)
        return STATUS_OK;
    struct filterd_keys keys = filterd_keys_digests(batch->digests, batch->n_keys);
    size_t n_applied = 0;
    enum status status = fix_hex_length(add, format);
    if (status == STATUS_OK && add->prints_new)
        status = look_before(add, &keys);
    if (status == STATUS_OK)
        status = (enum status)filterd_client_add(add->client, add->name, &keys, batch->answers,
                                                 &n_applied);
    if (status != STATUS_OK)
        return fail_part_way(add, batch, n_applied, status);
    add->n_new += bitmap_count(batch->answers, 0, batch->n_keys);
    return add->prints_new ? line_output_print(batch, batch->n_keys, true, true) : STATUS_OK;
}

static enum status add_keys(struct add *add, struct keyfile *keyfile)
{
    const struct keyfile_totals *totals = keyfile_totals(keyfile);
    struct progress progress = progress_start("adding");
    struct key_batch *batch;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && (status = keyfile_next(keyfile, &batch)) == STATUS_OK && batch) {
        status = add_batch(add, batch, totals->format);
        keyfile_release(keyfile);
        if (!add->prints_new)
            progress_show(&progress, totals->read_bytes, totals->input_bytes, totals->n_keys);
    }
    progress_end(&progress);
    if (status == STATUS_OK && !add->prints_new)
        log_info("added %" PRIu64 " keys, %" PRIu64 " new", totals->n_keys, add->n_new);
    return status;
}

static enum status run_add(struct invocation *call)
{
    const struct add_settings *settings = call->settings;
    struct add add = {.name = call->arguments.items[0], .prints_new = settings->prints_new};
    struct keyfile_options input;
    struct keyfile *keyfile = NULL;
    struct facts facts = {0};
    enum status status = key_settings_resolve(&settings->keys, call, 1, &input);
    input.wants_lines = input.wants_large_batches = true;
    input.prints_lines = settings->prints_new;
    if (status == STATUS_OK)
        status = remote_open(&settings->remote, call, &add.client);
    if (status == STATUS_OK)
        status = facts_of_name(add.client, add.name, &facts);
    add.format = facts.format;
    if (status == STATUS_NOT_FOUND && add.client)
        status = fail_with(status, "%s: create it with FD.RESERVE, or push one", status_message());
    if (status == STATUS_OK)
        status = key_settings_adopt(call, add.format, &input);
    if (status == STATUS_OK)
        status = keyfile_open(&input, &keyfile);
    if (status == STATUS_OK)
        status = add_keys(&add, keyfile);
    keyfile_close(keyfile);
    filterd_client_close(add.client);
    buffer_free(&add.present_before);
    return status;
}

static const struct option_spec add_options[] = {
    {"print-new", 0, OPTION_FLAG(struct add_settings, prints_new),
     .help = "Print each line whose key was new, once the server has acknowledged it."},
    {0},
};

const struct subcommand add_subcommand = {
    .name = "add",
    .summary = "add keys to a filter on a server",
    .usage = "--server HOST:PORT NAME [INPUT...] [OPTION...]",
    .description =
        "Adds the keys of the inputs, or of standard input, in order, to a filter that exists. "
        "With --print-new it is a uniq that any number of processes can share.\n"
        "  extract-links | filterd add --server localhost:7379 seen --print-new | fetch",
    .groups = {{"Options", add_options, 0},
               {"Key files", key_options, offsetof(struct add_settings, keys)},
               {"Server", remote_options, offsetof(struct add_settings, remote)}},
    .settings_bytes = sizeof(struct add_settings),
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .run = run_add,
};
