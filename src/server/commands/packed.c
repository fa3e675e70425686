/* packed.c: the FD.* commands that take packed keys. proto/README.md specifies them. */
#include "base/bitmap.h"
#include "server/commands/call.h"

static enum status parse_layout(const struct bytes *args, size_t n_args, struct keys *out)
{
    uint64_t width_bytes;
    if (n_args == 2 && bytes_is_word(args[0], "DIGESTS"))
        return keys_from_digests(args[1], out);
    if (n_args == 3 && bytes_is_word(args[0], "OFFSETS"))
        return keys_from_offsets(args[1], args[2], out);
    if (n_args != 3 || !bytes_is_word(args[0], "WIDTH"))
        return fail_with(STATUS_INVALID,
                         "syntax error: keys are [KEYS format] and then WIDTH n <bytes>, "
                         "OFFSETS <offsets> <bytes> or DIGESTS <bytes>");
    if (!text_to_u64(args[1], &width_bytes))
        return fail_with(STATUS_INVALID, "bad WIDTH %s", text_quote(args[1]).text);
    return keys_from_width(width_bytes, args[2], out);
}

static enum status parse_keys(const struct bytes *args, size_t n_args, struct keys *out)
{
    if (n_args < 2 || !bytes_is_word(args[0], "KEYS"))
        return parse_layout(args, n_args, out);
    enum status status = parse_layout(args + 2, n_args - 2, out);
    if (status != STATUS_OK)
        return status;
    out->has_assumed_format = true;
    if (!key_format_from_name(args[1], &out->assumed_format))
        return fail_with(STATUS_INVALID,
                         "bad KEYS %s: it must be " KEY_TYPE_CHOICES ", or hex:N for 1 to %d bytes",
                         text_quote(args[1]).text, KEY_MAX_HEX_BYTES);
    return STATUS_OK;
}

enum status command_parse_packed(const struct bytes *args, size_t n_args, bool takes_max_seen,
                                 struct packed_request *out)
{
    const struct bytes *at = args + 2, *end = args + n_args;
    *out = (struct packed_request){.max_seen_share = 1};
    bool is_grouped = bytes_is_word(*at, "GROUPS");
    at += is_grouped ? 2 : 0;
    if (is_grouped && takes_max_seen && end - at >= 2 && bytes_is_word(*at, "MAXSEEN")) {
        if (!text_to_double(at[1], &out->max_seen_share) || out->max_seen_share < 0 ||
            out->max_seen_share > 1)
            return fail_with(STATUS_INVALID, "bad MAXSEEN %s: it must be a share from 0 to 1",
                             text_quote(at[1]).text);
        at += 2;
    }
    enum status status = parse_keys(at, (size_t)(end - at), &out->keys);
    if (status != STATUS_OK || !is_grouped)
        return status;
    return groups_from_offsets(args[3], out->keys.n_keys, &out->groups);
}

static void reply_bytes(struct call *call, const uint8_t *data, size_t size)
{
    resp_bulk(&call->reply, (struct bytes){(const char *)data, size});
}

static void reply_stopped(struct call *call, enum status status, size_t n_applied, size_t n_given,
                          const char *unit)
{
    if (status == STATUS_FULL || n_applied > 0)
        status_describe("applied %zu of %zu %s: %s", n_applied, n_given, unit, status_message());
    reply_failure(call, status);
}

static void look_up(struct call *call, const struct packed_request *request)
{
    size_t size_bytes = request->groups.offsets ? request->groups.n_groups * sizeof(uint32_t)
                                                : bitmap_bytes(request->keys.n_keys);
    struct scratch answers;
    if (!scratch_take(&answers, call, size_bytes))
        return;
    struct entry *entry;
    enum status status = call_open(call, any_target, &entry);
    if (status == STATUS_OK) {
        status = request->groups.offsets
                     ? engine_query_groups(&call->access, entry, &request->keys, request->groups,
                                           answers.data)
                     : engine_query(&call->access, entry, &request->keys, answers.data);
        entry_release(entry);
    }
    if (status == STATUS_OK)
        reply_bytes(call, answers.data, size_bytes);
    else
        reply_failure(call, status);
    scratch_free(&answers);
}

static void change_keys(struct call *call, const struct keys *keys, bool deletes)
{
    struct scratch answers;
    if (!scratch_take(&answers, call, bitmap_bytes(keys->n_keys)))
        return;
    struct key_write change = {*keys, deletes, ADD_ALWAYS, .answers = answers.data};
    enum status status = call_write_keys(call, deletes ? cuckoo_target : any_target, &change);
    if (status == STATUS_OK)
        reply_bytes(call, answers.data, bitmap_bytes(keys->n_keys));
    else
        reply_stopped(call, status, change.n_applied, keys->n_keys, "keys");
    scratch_free(&answers);
}

struct group_change {
    const struct packed_request *request;
    uint8_t *added, *hits;
    size_t n_applied;
};

static enum status write_groups(struct access *access, struct entry *entry, void *context)
{
    struct group_change *change = context;
    const struct packed_request *request = change->request;
    size_t n_applied = 0;
    enum status status =
        engine_add_groups(access, entry, &request->keys, request->groups, request->max_seen_share,
                          NULL, change->added, change->hits, &n_applied);
    change->n_applied = status == STATUS_BUSY ? 0 : n_applied;
    return status;
}

static void add_groups(struct call *call, const struct packed_request *request)
{
    size_t n_groups = request->groups.n_groups;
    size_t hits_bytes = n_groups * sizeof(uint32_t), added_bytes = bitmap_bytes(n_groups);
    struct scratch answers;
    if (!scratch_take(&answers, call, hits_bytes + added_bytes))
        return;
    struct group_change change = {request, .added = answers.data + hits_bytes,
                                  .hits = answers.data};
    enum status status = call_write(call, any_target, write_groups, &change);
    if (status == STATUS_OK) {
        resp_array(&call->reply, 2);
        reply_bytes(call, change.added, added_bytes);
        reply_bytes(call, change.hits, hits_bytes);
    } else {
        reply_stopped(call, status, change.n_applied, n_groups, "groups");
    }
    scratch_free(&answers);
}

static void run_mexists(struct call *call)
{
    struct packed_request request;
    enum status status = command_parse_packed(call->args, call->n_args, false, &request);
    if (status == STATUS_OK)
        look_up(call, &request);
    else
        reply_failure(call, status);
}

static void run_madd(struct call *call)
{
    struct packed_request request;
    enum status status = command_parse_packed(call->args, call->n_args, true, &request);
    if (status != STATUS_OK)
        reply_failure(call, status);
    else if (request.groups.offsets)
        add_groups(call, &request);
    else
        change_keys(call, &request.keys, false);
}

static void run_mdel(struct call *call)
{
    struct keys keys;
    enum status status = parse_keys(call->args + 2, call->n_args - 2, &keys);
    if (status == STATUS_OK)
        change_keys(call, &keys, true);
    else
        reply_failure(call, status);
}

#define KEYS_USAGE "[KEYS format] WIDTH n bytes|OFFSETS offsets bytes|DIGESTS bytes"

const struct command packed_commands[] = {
    {"FD.MEXISTS", run_mexists, 3, 8, CMD_LOOKUP, BATCHED_PACKED, NAMES_FIRST,
     .usage = "name [GROUPS offsets] " KEYS_USAGE,
     .summary = "Gives a bitmap of the keys that may be present, or the hits in each group."},
    {"FD.MADD", run_madd, 3, 10, CMD_WRITES, .names = NAMES_FIRST,
     .usage = "name [GROUPS offsets [MAXSEEN share]] " KEYS_USAGE,
     .summary = "Adds keys, and gives a bitmap of those that were new."},
    {"FD.MDEL", run_mdel, 3, 6, CMD_WRITES, .names = NAMES_FIRST, .usage = "name " KEYS_USAGE,
     .summary = "Removes a copy of each key, and gives a bitmap of those found."},
    {0},
};
