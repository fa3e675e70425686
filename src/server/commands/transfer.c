/* transfer.c: filters out and in as chunks. The three pairs of commands share one format. */
#include "server/commands/call.h"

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

enum { LOADS = CMD_WRITES | CMD_CATALOG | CMD_SLOW };

/* A dump needs the admin password: with one, guesses can be tried offline at no cost. */
const struct command transfer_commands[] = {
    {"FD.DUMP", run_dump, 2, 2, CMD_SLOW, .names = NAMES_FIRST, .usage = "name cursor",
     .summary = "Gives the next cursor and chunk of a filter."},
    {"FD.RESTORE", run_restore, 3, 3, LOADS, .names = NAMES_FIRST, .usage = "name cursor chunk",
     .summary = "Takes a chunk. The last replaces the filter in one step."},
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
