/* pull.c: `filterd pull`, a server's filter to a file, a chunk at a time. */

#include "base/log.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "cli/replace.h"
#include "store/dump.h"

struct pull_settings {
    const char *output;
    bool force;
    struct remote_settings remote;
};

/* Moves *cursor on. *chunk is valid until the client's next call. */
static enum status fetch_chunk(struct filterd_client *client, const char *name, uint64_t *cursor,
                               struct bytes *chunk)
{
    struct short_text number = text_decimal(*cursor);
    const char *args[] = {"FD.DUMP", name, number.text};
    const struct filterd_reply *reply;
    enum status status =
        (enum status)filterd_client_command(client, COUNT_OF(args), args, NULL, &reply);
    if (status != STATUS_OK)
        return status;
    if (reply->type != FILTERD_REPLY_ARRAY || reply->size != 2 ||
        reply->items[0].type != FILTERD_REPLY_INTEGER ||
        (reply->items[0].integer != 0 && reply->items[1].type != FILTERD_REPLY_STRING))
        return fail_with(STATUS_DAMAGED, "the reply to FD.DUMP is not a cursor and a chunk");
    *cursor = (uint64_t)reply->items[0].integer;
    *chunk = (struct bytes){reply->items[1].text, reply->items[1].size};
    return STATUS_OK;
}

static enum status receive_file(struct filterd_client *client, const char *name,
                                struct dump_writer *file, uint64_t *size_bytes)
{
    struct progress progress = progress_start("pulling");
    uint64_t cursor = 0;
    struct bytes chunk;
    enum status status = STATUS_OK;
    while (status == STATUS_OK &&
           (status = fetch_chunk(client, name, &cursor, &chunk)) == STATUS_OK && cursor != 0) {
        status = dump_writer_put(file, cursor, chunk);
        *size_bytes += chunk.size;
        progress_show(&progress, *size_bytes, 0, 0);
    }
    progress_end(&progress);
    return status == STATUS_OK ? dump_writer_finish(file, filter_files_memory()) : status;
}

static enum status run_pull(struct invocation *call)
{
    const struct pull_settings *settings = call->settings;
    const struct text_list *arguments = &call->arguments;
    if ((arguments->n_items == 2) == (settings->output != NULL))
        return fail_usage(call, "name the file to write once, after NAME or with -o");
    const char *name = arguments->items[0];
    const char *path = settings->output ? settings->output : arguments->items[1];

    struct filterd_client *client = NULL;
    struct dump_writer *file = NULL;
    uint64_t size_bytes = 0;
    struct facts facts;
    struct disk_file lock;
    (void)file_lock_take(&lock, path);
    enum status status = replace_check_file(path, NULL, settings->force);
    if (status == STATUS_OK)
        status = remote_open(&settings->remote, call, &client);
    if (status == STATUS_OK)
        status = facts_of_name(client, name, &facts);
    if (status == STATUS_OK)
        status = replace_check_file(path, &facts, settings->force);
    if (status == STATUS_OK)
        status = dump_writer_open(path, &file);
    if (status == STATUS_OK)
        status = receive_file(client, name, file, &size_bytes);
    if (status == STATUS_OK)
        log_info("pulled %s to %s: %s", text_quote(bytes_of(name)).text, path,
                 text_size(size_bytes).text);
    dump_writer_close(file);
    disk_close(&lock);
    filterd_client_close(client);
    return status;
}

static const struct option_spec pull_options[] = {
    {"output", 'o', OPTION_PATH(struct pull_settings, output),
     .help = "The filter file to write, if it does not follow NAME."},
    FORCE_OPTION(struct pull_settings),
    {0},
};

const struct subcommand pull_subcommand = {
    .name = "pull",
    .summary = "copy a server's filter to a file",
    .usage = "--server HOST:PORT NAME FILE [OPTION...]",
    .description =
        "Writes the filter to the file, and replaces an earlier file only on success. Writes may "
        "go on meanwhile: the file holds every key that was acknowledged before the pull began.\n"
        "  filterd pull --server localhost:7379 seen seen.flt",
    .groups = {{"Options", pull_options, 0},
               {"Server", remote_options, offsetof(struct pull_settings, remote)}},
    .settings_bytes = sizeof(struct pull_settings),
    .min_arguments = 1,
    .max_arguments = 2,
    .run = run_pull,
};
