/* transfer.c: filters out and in as chunks, and the data directory out as blocks. The three pairs
 * of commands for chunks share one format. */
#include "server/commands/call.h"
#include "store/backup.h"

static enum status parse_cursor(const struct call *call, uint64_t *out)
{
    if (!text_to_u64(call->args[2], out))
        return fail_with(STATUS_INVALID, "bad cursor %s", text_quote(call->args[2]).text);
    return STATUS_OK;
}

/* Replies unless it fails. */
static enum status dump(struct call *call, struct target target, bool ends_with_null)
{
    uint64_t cursor;
    struct entry *entry;
    enum status status = parse_cursor(call, &cursor);
    if (status == STATUS_OK)
        status = call_open(call, target, &entry);
    if (status != STATUS_OK)
        return status;
    struct buffer chunk = call_buffer(call);
    status = engine_dump(&call->access, entry, cursor, &chunk, &cursor);
    entry_release(entry);
    if (status == STATUS_OK) {
        resp_array(&call->reply, 2);
        reply_count(call, cursor);
        if (cursor == 0 && ends_with_null)
            resp_null(&call->reply);
        else
            resp_bulk(&call->reply, buffer_bytes(&chunk));
    }
    buffer_free(&chunk);
    return status;
}

static enum status restore(struct call *call, const enum filter_kind *kind)
{
    uint64_t cursor;
    enum status status = parse_cursor(call, &cursor);
    if (status != STATUS_OK)
        return status;
    call->access.caller = call->session->id;
    return engine_restore(&call->access, call->args[1], kind, cursor, call->args[3]);
}

static void run_scandump(struct call *call)
{
    enum filter_kind kind = call->command->variant;
    enum status status = dump(call, (struct target){.kind = &kind}, kind == FILTER_CUCKOO);
    if (status != STATUS_OK)
        reply_redisbloom_failure(call, status);
}

/* As in RedisBloom, this replaces no filter. */
static void run_loadchunk(struct call *call)
{
    enum filter_kind kind = call->command->variant;
    struct entry *entry;
    enum status status = call_open(call, (struct target){.kind = &kind}, &entry);
    if (status == STATUS_OK) {
        entry_release(entry);
        status = STATUS_EXISTS;
    } else if (status == STATUS_NOT_FOUND || status == STATUS_LOST) {
        status = restore(call, &kind);
    }
    if (status == STATUS_OK)
        resp_simple(&call->reply, "OK");
    else
        reply_redisbloom_failure(call, status);
}

static void run_dump(struct call *call)
{
    enum status status = dump(call, any_target, false);
    if (status != STATUS_OK)
        reply_failure(call, status);
}

static void run_restore(struct call *call)
{
    reply_ok_or_failure(call, restore(call, NULL));
}

static void run_backup_begin(struct call *call)
{
    struct store *store;
    struct backup_extent extent;
    enum status status = engine_store_to_back_up(call->access.engine, &store);
    if (status == STATUS_OK)
        status = store_begin_backup(store, &extent);
    if (status != STATUS_OK) {
        reply_failure(call, status);
        return;
    }
    resp_array(&call->reply, 3);
    reply_count(call, extent.id);
    reply_count(call, extent.first_segment);
    reply_count(call, extent.last_segment);
}

static void run_backup_read(struct call *call)
{
    uint64_t id, number, offset;
    size_t role = 0;
    while (role < COUNT_OF(backup_roles) && !bytes_is_word(call->args[3], backup_roles[role]))
        role++;
    if (role == COUNT_OF(backup_roles) || !text_to_u64(call->args[2], &id) ||
        !text_to_u64(call->args[4], &number) || !text_to_u64(call->args[5], &offset)) {
        reply_syntax_error(call);
        return;
    }
    struct store *store;
    struct buffer block = call_buffer(call);
    enum status status = engine_store_to_back_up(call->access.engine, &store);
    if (status == STATUS_OK)
        status = backup_read(store, id, (enum file_role)role, number, offset, &block);
    if (status == STATUS_OK)
        resp_bulk(&call->reply, buffer_bytes(&block));
    else
        reply_failure(call, status);
    buffer_free(&block);
}

static void run_backup_end(struct call *call)
{
    uint64_t id;
    struct store *store;
    enum status status = engine_store_to_back_up(call->access.engine, &store);
    if (status == STATUS_OK && text_to_u64(call->args[2], &id))
        backup_end(store, id);
    reply_ok_or_failure(call, status);
}

enum { BACKS_UP = CMD_SLOW | CMD_NO_MULTI };

static const struct command backup_commands[] = {
    {"FD.BACKUP|BEGIN", run_backup_begin, 1, 1, BACKS_UP | CMD_CATALOG,
     .summary = "Keeps the data directory as it is now. Gives an id and the log's segments."},
    {"FD.BACKUP|STALE", run_backup_begin, 1, 1, BACKS_UP,
     .summary = "BEGIN, even on a node that may lack acknowledged writes. Replicas use it."},
    {"FD.BACKUP|READ", run_backup_read, 5, 5, BACKS_UP,
     .usage = "id SNAPSHOT|LOG|FILTER number offset", .summary = "Gives up to 1 MiB of a file."},
    {"FD.BACKUP|END", run_backup_end, 2, 2, BACKS_UP, .usage = "id",
     .summary = "Lets the files go."},
    {0},
};

enum { LOADS = CMD_WRITES | CMD_CATALOG | CMD_SLOW };

/* A dump needs the admin password: with one, guesses can be tried offline at no cost. */
const struct command transfer_commands[] = {
    {"FD.DUMP", run_dump, 2, 2, CMD_SLOW, .names = NAMES_FIRST, .usage = "name cursor",
     .summary = "Gives the next cursor and chunk of a filter."},
    {"FD.RESTORE", run_restore, 3, 3, LOADS, .names = NAMES_FIRST, .usage = "name cursor chunk",
     .summary = "Takes a chunk. The last replaces the filter in one step."},
    {"FD.BACKUP", NULL, 1, ARGS_ANY, BACKS_UP, .usage = "subcommand",
     .summary = "What `filterd backup` and replicas copy a server with.",
     .subcommands = backup_commands},
    {"BF.SCANDUMP", run_scandump, 2, 2, CMD_SLOW, .names = NAMES_FIRST, .usage = "name cursor",
     .summary = "FD.DUMP for a Bloom filter.", .variant = FILTER_BLOOM},
    {"BF.LOADCHUNK", run_loadchunk, 3, 3, LOADS, .names = NAMES_FIRST, .usage = "name cursor chunk",
     .summary = "FD.RESTORE for a new Bloom filter.", .variant = FILTER_BLOOM},
    {"CF.SCANDUMP", run_scandump, 2, 2, CMD_SLOW, .names = NAMES_FIRST, .usage = "name cursor",
     .summary = "FD.DUMP for a cuckoo filter.", .variant = FILTER_CUCKOO},
    {"CF.LOADCHUNK", run_loadchunk, 3, 3, LOADS, .names = NAMES_FIRST, .usage = "name cursor chunk",
     .summary = "FD.RESTORE for a new cuckoo filter.", .variant = FILTER_CUCKOO},
    {0},
};
