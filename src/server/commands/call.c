/* call.c: from statuses to error replies, and from a name to work on its filter. */
#include "server/commands/call.h"

void reply_text(struct call *call, const char *text)
{
    resp_bulk(&call->reply, bytes_of(text));
}

void reply_field(struct call *call, const char *name, const char *text)
{
    reply_text(call, name);
    reply_text(call, text);
}

void reply_count(struct call *call, uint64_t count)
{
    resp_integer(&call->reply, (int64_t)min_u64(count, INT64_MAX));
}

void reply_syntax_error(struct call *call)
{
    resp_error(&call->reply, "ERR syntax error");
}

void reply_not_an_integer(struct call *call)
{
    resp_error(&call->reply, "ERR value is not an integer or out of range");
}

static const char *error_code(enum status status)
{
    switch (status) {
    case STATUS_WRONG_KIND:
        return "WRONGTYPE";
    case STATUS_WRONG_KEYS:
        return "WRONGKEYS";
    case STATUS_LOST:
        return "LOST";
    case STATUS_FULL:
        return "FULL";
    case STATUS_READ_ONLY:
        return "READONLY";
    case STATUS_NO_MEMORY:
        return "OOM";
    default:
        return "ERR";
    }
}

void reply_failure(struct call *call, enum status status)
{
    resp_error(&call->reply, "%s %s", error_code(status),
               status == STATUS_EXISTS ? "item exists" : status_message());
}

void reply_ok_or_failure(struct call *call, enum status status)
{
    if (status == STATUS_OK)
        resp_simple(&call->reply, "OK");
    else
        reply_failure(call, status);
}

/* Describes why, if the command writes to a filter of a kind that RedisBloom lacks. */
static bool writes_to_static(struct call *call)
{
    struct entry *entry =
        call->command->flags & CMD_WRITES ? engine_find(&call->access, call->args[1]) : NULL;
    bool is_refused = entry && filter_check_adds(entry_kind(entry)) != STATUS_OK;
    entry_release(entry);
    return is_refused;
}

void reply_redisbloom_failure(struct call *call, enum status status)
{
    if (status == STATUS_NOT_FOUND)
        status_describe("not found");
    else if (status == STATUS_WRONG_KIND && !writes_to_static(call))
        status_describe("Operation against a key holding the wrong kind of value");
    reply_failure(call, status);
}

struct buffer call_buffer(const struct call *call)
{
    return (struct buffer){.budget = call->session->buffers};
}

bool call_buffer_is_whole(struct call *call, const struct buffer *buffer)
{
    if (buffer->failed)
        reply_failure(call, STATUS_NO_MEMORY);
    return !buffer->failed;
}

void reply_report(struct call *call, struct buffer *lines)
{
    if (call_buffer_is_whole(call, lines))
        resp_verbatim(&call->reply, buffer_bytes(lines));
    buffer_free(lines);
}

bool scratch_take(struct scratch *scratch, struct call *call, size_t size_bytes)
{
    scratch->large = call_buffer(call);
    scratch->data = size_bytes <= sizeof scratch->small
                        ? scratch->small
                        : (uint8_t *)buffer_extend(&scratch->large, size_bytes);
    if (!scratch->data)
        reply_failure(call, STATUS_NO_MEMORY);
    return scratch->data;
}

void scratch_free(struct scratch *scratch)
{
    buffer_free(&scratch->large);
}

const struct target any_target = {0};
const struct target bloom_target = {.kind = &(const enum filter_kind){FILTER_BLOOM}};
const struct target cuckoo_target = {.kind = &(const enum filter_kind){FILTER_CUCKOO}};

static enum status find_or_create(struct call *call, const struct filter_spec *spec,
                                  struct entry **out, bool *created)
{
    struct bytes name = call->args[1];
    while (!(*out = engine_find(&call->access, name))) {
        enum status status = engine_check_unknown(&call->access, name);
        if (status == STATUS_OK && !spec)
            return fail_no_such_filter(name);
        if (status == STATUS_OK)
            status = engine_create(&call->access, name, spec, out);
        *created = status == STATUS_OK;
        if (status != STATUS_EXISTS)
            return status;
    }
    return STATUS_OK;
}

static enum status open_target(struct call *call, struct target target, struct entry **out,
                               bool *created)
{
    struct bytes name = call->args[1];
    struct entry *entry;
    enum status status = find_or_create(call, target.create, &entry, created);
    if (status == STATUS_OK)
        status = entry_check_sound(entry);
    if (status == STATUS_OK && target.kind && *target.kind != entry_kind(entry))
        status = fail_with(STATUS_WRONG_KIND, "%s is not a %s filter", text_quote(name).text,
                           filter_kind_name(*target.kind));
    if (status != STATUS_OK) {
        entry_release(entry);
        return status;
    }
    *out = entry;
    return STATUS_OK;
}

enum status call_open(struct call *call, struct target target, struct entry **out)
{
    return open_target(call, target, out, &(bool){false});
}

enum status call_write(struct call *call, struct target target,
                       enum status (*write)(struct access *, struct entry *, void *context),
                       void *context)
{
    for (;;) {
        struct entry *entry;
        bool created = false;
        enum status status = open_target(call, target, &entry, &created);
        if (status != STATUS_OK)
            return status;
        status = write(&call->access, entry, context);
        if (created && status != STATUS_OK && status != STATUS_BUSY)
            engine_drop_if_unused(&call->access, call->args[1], entry);
        entry_release(entry);
        if (status != STATUS_BUSY)
            return status;
        engine_await_memory(&call->access, 0, NULL);
    }
}

static enum status write_keys(struct access *access, struct entry *entry, void *context)
{
    struct key_write *change = context;
    const struct keys *keys = &change->keys;
    enum status status =
        change->deletes
            ? engine_delete(access, entry, keys, change->answers, &change->n_applied)
            : engine_add(access, entry, keys, change->mode, change->answers, &change->n_applied);
    if (status == STATUS_BUSY) /* what went into a filter that was then replaced went with it */
        change->n_applied = 0;
    return status;
}

enum status call_write_keys(struct call *call, struct target target, struct key_write *change)
{
    change->n_applied = 0;
    return call_write(call, target, write_keys, change);
}

enum status call_info(struct call *call, struct target target, struct entry_info *out,
                      struct layer *layers)
{
    struct entry *entry;
    enum status status = call_open(call, target, &entry);
    if (status != STATUS_OK)
        return status;
    entry_info(&call->access, entry, out, layers);
    entry_release(entry);
    return STATUS_OK;
}

struct keys call_items(const struct call *call, size_t first)
{
    return (struct keys){
        .form = KEYS_TEXT, .n_keys = call->n_args - first, .items = call->args + first};
}
