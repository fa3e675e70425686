/* push.c: `filterd push`, a filter file to a server, a chunk at a time. */

#include "base/log.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "cli/replace.h"
#include "store/dump.h"

enum { MAX_IN_FLIGHT = 4 };

struct push_settings {
    bool force;
    struct remote_settings remote;
};

static enum status send_chunk(struct filterd_client *client, const char *name, uint64_t cursor,
                              struct bytes chunk)
{
    struct short_text number = text_decimal(cursor);
    const char *args[] = {"FD.RESTORE", name, number.text, chunk.data};
    size_t sizes[] = {strlen(args[0]), strlen(name), strlen(number.text), chunk.size};
    return (enum status)filterd_client_send(client, COUNT_OF(args), args, sizes);
}

static enum status send_file(struct dump_reader *file, struct filterd_client *client,
                             const char *name)
{
    struct progress progress = progress_start("pushing");
    uint64_t sent_bytes = 0, n_in_flight = 0;
    bool has_chunks = true;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && (has_chunks || n_in_flight > 0)) {
        if (!has_chunks || n_in_flight == MAX_IN_FLIGHT) {
            const struct filterd_reply *reply;
            status = (enum status)filterd_client_receive(client, &reply);
            n_in_flight--;
            continue;
        }
        uint64_t cursor;
        struct bytes chunk;
        status = dump_reader_next(file, &cursor, &chunk);
        has_chunks = status == STATUS_OK && cursor != 0;
        if (has_chunks) {
            status = send_chunk(client, name, cursor, chunk);
            n_in_flight++;
            sent_bytes += chunk.size;
            progress_show(&progress, sent_bytes, dump_reader_file_bytes(file), 0);
        }
    }
    progress_end(&progress);
    return status;
}

static enum status run_push(struct invocation *call)
{
    const struct push_settings *settings = call->settings;
    const char *name = call->arguments.items[0], *path = call->arguments.items[1];
    struct dump_reader *file = NULL;
    struct filterd_client *client = NULL;
    struct facts facts;
    enum status status = dump_reader_open(path, &file);
    if (status == STATUS_OK)
        status = facts_of_file(path, &facts);
    if (status == STATUS_OK)
        status = remote_open(&settings->remote, call, &client);
    if (status == STATUS_OK)
        status = replace_check_name(client, name, &facts, settings->force);
    if (status == STATUS_OK)
        status = send_file(file, client, name);
    if (status == STATUS_OK)
        log_info("pushed %s as %s: %s", path, text_quote(bytes_of(name)).text,
                 text_size(dump_reader_file_bytes(file)).text);
    filterd_client_close(client);
    dump_reader_close(file);
    return status;
}

static const struct option_spec push_options[] = {FORCE_OPTION(struct push_settings), {0}};

const struct subcommand push_subcommand = {
    .name = "push",
    .summary = "copy a filter file to a server",
    .usage = "--server HOST:PORT NAME FILE [OPTION...]",
    .description =
        "Sends the file to the server, which puts it in the place of the filter of that name in "
        "one step, once it is whole and placed. Until then the old one answers, so the server "
        "needs memory for both.\n"
        "  filterd push --server localhost:7379 pwned pwned.flt",
    .groups = {{"Options", push_options, 0},
               {"Server", remote_options, offsetof(struct push_settings, remote)}},
    .settings_bytes = sizeof(struct push_settings),
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run_push,
};
