/* expiry.c: the time at which a whole filter is dropped. */
#include "base/clock.h"
#include "server/commands/call.h"

enum { IN_MS = 1, FROM_EPOCH = 2 }; /* a row's variant; otherwise times are seconds from now */
enum { TTL_NO_FILTER = -2, TTL_NO_EXPIRY = -1 };

static int64_t unit_ms(const struct call *call)
{
    return call->command->variant & IN_MS ? 1 : 1000;
}

static int64_t origin_ms(const struct call *call)
{
    return call->command->variant & FROM_EPOCH ? 0 : clock_unix_ms();
}

static enum status parse_conditions(const struct call *call, unsigned *out)
{
    static const struct {
        const char *word;
        enum expiry_conditions condition;
    } words[] = {{"NX", EXPIRY_IF_NONE},
                 {"XX", EXPIRY_IF_SET},
                 {"GT", EXPIRY_IF_LATER},
                 {"LT", EXPIRY_IF_EARLIER}};
    unsigned given = 0;
    for (size_t i = 3; i < call->n_args; i++) {
        size_t w = 0;
        while (w < COUNT_OF(words) && !bytes_is_word(call->args[i], words[w].word))
            w++;
        if (w == COUNT_OF(words))
            return fail_with(STATUS_INVALID, "Unsupported option %s",
                             text_quote(call->args[i]).text);
        given |= words[w].condition;
    }
    if (given & EXPIRY_IF_NONE && given != EXPIRY_IF_NONE)
        return fail_with(STATUS_INVALID,
                         "NX and XX, GT or LT options at the same time are not compatible");
    if (given & EXPIRY_IF_LATER && given & EXPIRY_IF_EARLIER)
        return fail_with(STATUS_INVALID, "GT and LT options at the same time are not compatible");
    *out = given;
    return STATUS_OK;
}

static void reply_changed(struct call *call, enum status status, bool changed)
{
    if (status == STATUS_OK || status == STATUS_NOT_FOUND)
        resp_integer(&call->reply, status == STATUS_OK && changed);
    else
        reply_failure(call, status);
}

static void run_expire(struct call *call)
{
    unsigned conditions = 0;
    int64_t at_ms;
    enum status status = parse_conditions(call, &conditions);
    if (status != STATUS_OK) {
        reply_failure(call, status);
    } else if (!text_to_i64(call->args[2], &at_ms)) {
        reply_not_an_integer(call);
    } else if (__builtin_mul_overflow(at_ms, unit_ms(call), &at_ms) ||
               __builtin_add_overflow(at_ms, origin_ms(call), &at_ms)) {
        resp_error(&call->reply, "ERR invalid expire time in '%s' command",
                   command_lower_name(call->command).text);
    } else {
        bool changed = false;
        status = engine_expire(&call->access, call->args[1], at_ms, conditions, &changed);
        reply_changed(call, status, changed);
    }
}

static void run_ttl(struct call *call)
{
    struct entry *entry = engine_find(&call->access, call->args[1]);
    int64_t at_ms = entry ? entry_expires_at_ms(entry) : 0;
    int64_t left_ms = at_ms - origin_ms(call);
    uint64_t unit = (uint64_t)unit_ms(call);
    if (at_ms == 0)
        resp_integer(&call->reply, entry ? TTL_NO_EXPIRY : TTL_NO_FILTER);
    else
        reply_count(call, left_ms < 0 ? 0 : ((uint64_t)left_ms + unit / 2) / unit);
    entry_release(entry);
}

static void run_persist(struct call *call)
{
    bool changed = false;
    enum status status = engine_persist(&call->access, call->args[1], &changed);
    reply_changed(call, status, changed);
}

const struct command expiry_commands[] = {
    {"EXPIRE", run_expire, 2, ARGS_ANY, CMD_WRITES | CMD_CATALOG, .names = NAMES_FIRST,
     .usage = "name seconds [NX|XX|GT|LT]", .summary = "Drops a filter after a time."},
    {"PEXPIRE", run_expire, 2, ARGS_ANY, CMD_WRITES | CMD_CATALOG, .names = NAMES_FIRST,
     .usage = "name milliseconds [NX|XX|GT|LT]", .summary = "EXPIRE in milliseconds.",
     .variant = IN_MS},
    {"EXPIREAT", run_expire, 2, ARGS_ANY, CMD_WRITES | CMD_CATALOG, .names = NAMES_FIRST,
     .usage = "name unix-seconds [NX|XX|GT|LT]", .summary = "Drops a filter at a time.",
     .variant = FROM_EPOCH},
    {"PEXPIREAT", run_expire, 2, ARGS_ANY, CMD_WRITES | CMD_CATALOG, .names = NAMES_FIRST,
     .usage = "name unix-milliseconds [NX|XX|GT|LT]", .summary = "EXPIREAT in milliseconds.",
     .variant = IN_MS | FROM_EPOCH},
    {"PERSIST", run_persist, 1, 1, CMD_WRITES | CMD_CATALOG, .names = NAMES_FIRST, .usage = "name",
     .summary = "Removes a filter's expiry."},
    {"TTL", run_ttl, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Gives the seconds until a filter expires."},
    {"PTTL", run_ttl, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "TTL in milliseconds.", .variant = IN_MS},
    {"EXPIRETIME", run_ttl, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Gives the Unix time at which a filter expires.", .variant = FROM_EPOCH},
    {"PEXPIRETIME", run_ttl, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "EXPIRETIME in milliseconds.", .variant = IN_MS | FROM_EPOCH},
    {0},
};
