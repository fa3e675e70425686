/* packed.c: the FD.* commands that take packed keys. proto/README.md specifies them. */
#include "base/bitmap.h"
#include "base/offsets.h"
#include "engine/write/records.h"
#include "server/commands/call.h"

/* A byte may be a key, so this can be a millisecond's work. And only a worker waits for the card.
 */
enum { LOOP_MAX_RECORD_BYTES = 32 * 1024 };

static enum status parse_layout(const struct bytes *args, size_t n_args, struct keys *out)
{
    uint64_t width_bytes;
    if (n_args == 2 && bytes_is_word(args[0], "DIGESTS"))
        return keys_from_digests(args[1], out);
    if (n_args == 3 && bytes_is_word(args[0], "OFFSETS")) {
        /* Ids and hashes in a column of strings have one size, and can go the faster way. */
        width_bytes = offsets_even_width(args[1], args[2].size);
        return width_bytes ? keys_from_width(width_bytes, args[2], out)
                           : keys_from_offsets(args[1], args[2], out);
    }
    if (n_args != 3 || !bytes_is_word(args[0], "WIDTH"))
        return fail_with(STATUS_INVALID,
                         "syntax error: keys are [KEYS format] and then WIDTH n <bytes>, "
                         "OFFSETS <offsets> <bytes> or DIGESTS <bytes>; or, to look up or add "
                         "without GROUPS, RECORDS <offsets> <bytes>");
    if (!text_to_u64(args[1], &width_bytes))
        return fail_with(STATUS_INVALID, "bad WIDTH %s", text_quote(args[1]).text);
    return keys_from_width(width_bytes, args[2], out);
}

/* The arguments that are yet to be parsed. */
struct rest {
    const struct bytes *at, *end;
};

/* The `n_values` arguments after `word`, or NULL if that does not come next with as many. */
static const struct bytes *take(struct rest *rest, const char *word, ptrdiff_t n_values)
{
    if (rest->end - rest->at <= n_values || !bytes_is_word(*rest->at, word))
        return NULL;
    rest->at += 1 + n_values;
    return rest->at - n_values;
}

static enum status assume_format(const struct bytes *name, struct keys *keys)
{
    keys->has_assumed_format = name != NULL;
    if (name && !key_format_from_name(*name, &keys->assumed_format))
        return fail_with(STATUS_INVALID,
                         "bad KEYS %s: it must be " KEY_TYPE_CHOICES ", or hex:N for 1 to %d bytes",
                         text_quote(*name).text, KEY_MAX_HEX_BYTES);
    return STATUS_OK;
}

static enum status parse_keys(struct rest rest, struct keys *out)
{
    const struct bytes *format = take(&rest, "KEYS", 1);
    enum status status = parse_layout(rest.at, (size_t)(rest.end - rest.at), out);
    return status == STATUS_OK ? assume_format(format, out) : status;
}

static enum status parse_condition(struct rest *rest, size_t n_groups, struct packed_request *out)
{
    const struct bytes *share = take(rest, "MAXSEEN", 1), *receipts = take(rest, "RECEIPTS", 1);
    if (share && (!text_to_double(*share, &out->max_seen_share) || out->max_seen_share < 0 ||
                  out->max_seen_share > 1))
        return fail_with(STATUS_INVALID, "bad MAXSEEN %s: it must be a share from 0 to 1",
                         text_quote(*share).text);
    if (receipts && receipts->size != n_groups * sizeof(uint64_t))
        return fail_with(STATUS_INVALID, "RECEIPTS must be %zu uint64, not %zu bytes", n_groups,
                         receipts->size);
    out->receipts = receipts ? receipts->data : NULL;
    return STATUS_OK;
}

static enum status parse_groups(struct bytes offsets, struct rest rest, bool adds,
                                struct packed_request *out)
{
    size_t n_groups = max_u64(offsets.size / sizeof(uint32_t), 1) - 1;
    enum status status = adds ? parse_condition(&rest, n_groups, out) : STATUS_OK;
    if (status == STATUS_OK)
        status = parse_keys(rest, &out->keys);
    return status == STATUS_OK ? groups_from_offsets(offsets, out->keys.n_keys, &out->groups)
                               : status;
}

/* The offsets and the bytes, or NULL. */
static const struct bytes *take_records(struct rest *rest, const struct bytes **format)
{
    *format = take(rest, "KEYS", 1);
    return take(rest, "RECORDS", 2);
}

enum status command_parse_packed(const struct bytes *args, size_t n_args, bool adds,
                                 struct packed_request *out)
{
    struct rest all = {args + 2, args + n_args}, rest = all;
    *out = (struct packed_request){.max_seen_share = 1};
    const struct bytes *groups = take(&rest, "GROUPS", 1), *format;
    if (groups)
        return parse_groups(*groups, rest, adds, out);
    const struct bytes *records = take_records(&rest, &format);
    if (!records)
        return parse_keys(all, &out->keys);

    out->are_records = true;
    enum status status = keys_from_offsets(records[0], records[1], &out->keys);
    if (status == STATUS_OK && adds)
        status = parse_condition(&rest, out->keys.n_keys, out);
    if (status == STATUS_OK && rest.at < rest.end)
        return fail_with(STATUS_INVALID, "syntax error: only FD.MADD has more after RECORDS "
                                         "<offsets> <bytes>: [MAXSEEN share] [RECEIPTS <bytes>]");
    return status == STATUS_OK ? assume_format(format, &out->keys) : status;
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

/* Of a lookup's reply, and of the counts in that of a conditional add. */
static size_t answer_bytes(const struct packed_request *request)
{
    if (request->are_records)
        return request->keys.n_keys * GROUP_PAIR_BYTES;
    return request->groups.offsets ? request->groups.n_groups * sizeof(uint32_t)
                                   : bitmap_bytes(request->keys.n_keys);
}

static enum status query(struct call *call, struct entry *entry,
                         const struct packed_request *request, uint8_t *answers)
{
    struct access *access = &call->access;
    if (request->are_records)
        return engine_query_records(access, entry, &request->keys, call->session->buffers, answers);
    return request->groups.offsets
               ? engine_query_groups(access, entry, &request->keys, request->groups, answers)
               : engine_query(access, entry, &request->keys, answers);
}

static void look_up(struct call *call, const struct packed_request *request)
{
    struct scratch answers;
    if (!scratch_take(&answers, call, answer_bytes(request)))
        return;
    struct entry *entry;
    enum status status = call_open(call, any_target, &entry);
    if (status == STATUS_OK) {
        status = query(call, entry, request, answers.data);
        entry_release(entry);
    }
    if (status == STATUS_OK)
        reply_bytes(call, answers.data, answer_bytes(request));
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

/* Groups use the same fields as records, with one count for each. */
struct group_change {
    const struct packed_request *request;
    struct record_add add;
};

static enum status write_groups(struct access *access, struct entry *entry, void *context)
{
    const struct packed_request *request = ((struct group_change *)context)->request;
    struct record_add *add = &((struct group_change *)context)->add;
    enum status status =
        request->are_records
            ? engine_add_records(access, entry, add)
            : engine_add_groups(access, entry, &request->keys, request->groups, add->max_seen_share,
                                add->receipts, add->added, add->counts, &add->n_applied);
    if (status == STATUS_BUSY)
        add->n_applied = 0;
    return status;
}

static void add_groups(struct call *call, const struct packed_request *request)
{
    size_t n_groups = request->are_records ? request->keys.n_keys : request->groups.n_groups;
    size_t counts_bytes = answer_bytes(request), added_bytes = bitmap_bytes(n_groups);
    struct scratch answers;
    if (!scratch_take(&answers, call, counts_bytes + added_bytes))
        return;
    struct group_change change = {request,
                                  {&request->keys, request->max_seen_share, request->receipts,
                                   call->session->buffers, .added = answers.data + counts_bytes,
                                   .counts = answers.data}};
    enum status status = call_write(call, any_target, write_groups, &change);
    if (status == STATUS_OK) {
        resp_array(&call->reply, 2);
        reply_bytes(call, change.add.added, added_bytes);
        reply_bytes(call, change.add.counts, counts_bytes);
    } else {
        reply_stopped(call, status, change.add.n_applied, n_groups,
                      request->are_records ? "records" : "groups");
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
    else if (request.groups.offsets || request.are_records)
        add_groups(call, &request);
    else
        change_keys(call, &request.keys, false);
}

static void run_mdel(struct call *call)
{
    struct keys keys;
    enum status status =
        parse_keys((struct rest){call->args + 2, call->args + call->n_args}, &keys);
    if (status == STATUS_OK)
        change_keys(call, &keys, true);
    else
        reply_failure(call, status);
}

bool command_has_long_records(const struct call *call)
{
    if (call->command->run != run_mexists && call->command->run != run_madd)
        return false;
    struct rest rest = {call->args + 2, call->args + call->n_args};
    const struct bytes *format, *records = take_records(&rest, &format);
    return records && records[0].size + records[1].size > LOOP_MAX_RECORD_BYTES;
}

#define CONDITION_USAGE "[MAXSEEN share] [RECEIPTS bytes]"
#define KEYS_USAGE "[KEYS format] WIDTH n bytes|OFFSETS offsets bytes|DIGESTS bytes"

const struct command packed_commands[] = {
    {"FD.MEXISTS", run_mexists, 3, 8, CMD_LOOKUP, BATCHED_PACKED, NAMES_FIRST,
     .usage = "name [GROUPS offsets] " KEYS_USAGE "|RECORDS offsets bytes",
     .summary =
         "Gives a bitmap of the keys that may be present, or the hits in each group or record."},
    {"FD.MADD", run_madd, 3, 12, CMD_WRITES, .names = NAMES_FIRST,
     .usage = "name [GROUPS offsets " CONDITION_USAGE "] " KEYS_USAGE
              "|RECORDS offsets bytes " CONDITION_USAGE,
     .summary = "Adds keys, and gives a bitmap of those that were new."},
    {"FD.MDEL", run_mdel, 3, 6, CMD_WRITES, .names = NAMES_FIRST, .usage = "name " KEYS_USAGE,
     .summary = "Removes a copy of each key, and gives a bitmap of those found."},
    {0},
};
