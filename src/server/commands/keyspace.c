/* keyspace.c: Redis's commands on keys, which here are the names of filters. */
#include "server/commands/call.h"
#include "server/commands/listing.h"

static void run_del(struct call *call)
{
    uint64_t n_dropped = 0;
    for (size_t i = 1; i < call->n_args; i++) {
        enum status status = engine_drop(&call->access, call->args[i]);
        if (status != STATUS_OK && status != STATUS_NOT_FOUND) {
            if (n_dropped > 0)
                status_describe("applied %zu of %zu names: %s", i - 1, call->n_args - 1,
                                status_message());
            reply_failure(call, status);
            return;
        }
        n_dropped += status == STATUS_OK;
    }
    reply_count(call, n_dropped);
}

static void run_exists(struct call *call)
{
    uint64_t n_found = 0;
    for (size_t i = 1; i < call->n_args; i++) {
        struct entry *entry = engine_find(&call->access, call->args[i]);
        n_found += entry != NULL;
        entry_release(entry);
    }
    reply_count(call, n_found);
}

static void run_type(struct call *call)
{
    struct entry *entry = engine_find(&call->access, call->args[1]);
    resp_simple(&call->reply, entry ? listing_type_name(entry_kind(entry)) : "none");
    entry_release(entry);
}

static enum status rename_filter(struct call *call, bool replace)
{
    enum status status = engine_rename(&call->access, call->args[1], call->args[2], replace);
    return status == STATUS_NOT_FOUND ? fail_with(status, "no such key") : status;
}

static void run_rename(struct call *call)
{
    reply_ok_or_failure(call, rename_filter(call, true));
}

static void run_renamenx(struct call *call)
{
    enum status status = rename_filter(call, false);
    if (status == STATUS_OK || status == STATUS_EXISTS)
        resp_integer(&call->reply, status == STATUS_OK);
    else
        reply_failure(call, status);
}

static void run_flush(struct call *call)
{
    if (call->n_args == 1 || bytes_is_word(call->args[1], "SYNC") ||
        bytes_is_word(call->args[1], "ASYNC"))
        reply_ok_or_failure(call, engine_flush(&call->access));
    else
        reply_syntax_error(call);
}

static void run_memory_usage(struct call *call)
{
    uint64_t n_samples;
    if (call->n_args > 3 && (call->n_args != 5 || !bytes_is_word(call->args[3], "SAMPLES") ||
                             !text_to_u64(call->args[4], &n_samples))) {
        reply_syntax_error(call);
        return;
    }
    struct entry *entry = engine_find(&call->access, call->args[2]);
    if (!entry) {
        resp_null(&call->reply);
        return;
    }
    struct entry_info info;
    entry_info(&call->access, entry, &info, NULL);
    entry_release(entry);
    reply_count(call, info.charged_bytes);
}

static const struct command memory_subcommands[] = {
    {"MEMORY|USAGE", run_memory_usage, 2, 4, CMD_LOOKUP, .names = NAMES_SECOND, .usage = "name",
     .summary = "Gives the bytes of host memory that a filter holds."},
    HELP_ROW("MEMORY"),
    {0},
};

const struct command keyspace_commands[] = {
    {"DEL", run_del, 1, ARGS_ANY, CMD_WRITES | CMD_CATALOG, .names = NAMES_ALL,
     .usage = "name [name ...]", .summary = "Drops filters."},
    {"UNLINK", run_del, 1, ARGS_ANY, CMD_WRITES | CMD_CATALOG, .names = NAMES_ALL,
     .usage = "name [name ...]", .summary = "The same as DEL."},
    {"EXISTS", run_exists, 1, ARGS_ANY, CMD_LOOKUP, .names = NAMES_ALL, .usage = "name [name ...]",
     .summary = "Counts the names that mean a filter."},
    {"TOUCH", run_exists, 1, ARGS_ANY, CMD_LOOKUP, .names = NAMES_ALL, .usage = "name [name ...]",
     .summary = "The same as EXISTS."},
    {"TYPE", run_type, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Gives RedisBloom's name for a filter's kind."},
    {"RENAME", run_rename, 2, 2, CMD_WRITES | CMD_CATALOG, .names = NAMES_ALL,
     .usage = "name newname", .summary = "Renames a filter, replacing any other in one step."},
    {"RENAMENX", run_renamenx, 2, 2, CMD_WRITES | CMD_CATALOG, .names = NAMES_ALL,
     .usage = "name newname", .summary = "Renames a filter, if the new name is free."},
    {"KEYS", listing_run_keys, 1, 1, CMD_LOOKUP | CMD_CATALOG | CMD_SLOW, .usage = "pattern",
     .summary = "Lists the names that match."},
    {"SCAN", listing_run_scan, 1, ARGS_ANY, CMD_LOOKUP | CMD_CATALOG | CMD_SLOW,
     .usage = "cursor [MATCH pattern] [COUNT count] [TYPE type]",
     .summary = "Lists names, some at a time."},
    {"DBSIZE", listing_run_dbsize, 0, 0, CMD_LOOKUP | CMD_CATALOG,
     .summary = "Counts the filters."},
    {"FLUSHALL", run_flush, 0, 1, CMD_WRITES | CMD_CATALOG | CMD_SLOW, .usage = "[SYNC|ASYNC]",
     .summary = "Drops every filter but the read-only ones."},
    {"FLUSHDB", run_flush, 0, 1, CMD_WRITES | CMD_CATALOG | CMD_SLOW, .usage = "[SYNC|ASYNC]",
     .summary = "The same as FLUSHALL."},
    {"MEMORY", NULL, 1, ARGS_ANY, .summary = "Reports on memory.",
     .subcommands = memory_subcommands},
    {0},
};
