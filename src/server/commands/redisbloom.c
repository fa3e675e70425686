/* redisbloom.c: RedisBloom's defaults, its replies and its lookups. */
#include "server/commands/redisbloom.h"

#include "base/bitmap.h"

struct settings redisbloom_defaults(enum filter_kind kind)
{
    struct filter_spec spec = filter_default_spec;
    spec.kind = kind;
    if (kind != FILTER_BLOOM) {
        /* One layer of these tags uses about a hundredth of the rate. The rest is for growth. */
        spec.tag_bits = 16;
        spec.capacity = 1024;
        spec.expansion = 1;
        spec.reported_bucket_size = 2;
        spec.reported_max_iterations = 20;
    }
    return (struct settings){.spec = spec};
}

struct target redisbloom_target(const struct settings *settings)
{
    return (struct target){&settings->spec.kind,
                           settings->given & SETTING_NOCREATE ? NULL : &settings->spec};
}

void redisbloom_reserve(struct call *call, enum status parsed, const struct settings *settings)
{
    enum status status = parsed;
    if (status == STATUS_OK)
        status = engine_create(&call->access, call->args[1], &settings->spec, NULL);
    if (status == STATUS_EXISTS) {
        struct entry *entry = engine_find(&call->access, call->args[1]);
        if (entry && entry_kind(entry) != settings->spec.kind)
            status = STATUS_WRONG_KIND;
        entry_release(entry);
    }
    if (status == STATUS_OK)
        resp_simple(&call->reply, "OK");
    else if (status == STATUS_NO_MEMORY)
        resp_error(&call->reply, "ERR Insufficient memory to create filter: %s", status_message());
    else
        reply_redisbloom_failure(call, status);
}

void redisbloom_reply_fields(struct call *call, const struct info_field *fields, size_t n_fields,
                             bool as_map)
{
    (as_map ? resp_map : resp_array)(&call->reply, n_fields);
    for (const struct info_field *field = fields; field < fields + n_fields; field++) {
        if (as_map)
            resp_simple(&call->reply, field->name);
        if (field->is_null)
            resp_null(&call->reply);
        else
            reply_count(call, field->value);
    }
}

size_t redisbloom_add_pooled(struct call *call, enum filter_kind kind, enum add_mode mode,
                             uint8_t *answers)
{
    struct settings settings = redisbloom_defaults(kind);
    struct key_write change = {.keys = call_items(call, 2), .mode = mode};
    change.answers = answers;
    call_write_keys(call, redisbloom_target(&settings),
                    &change); /* `run` meets any failure again */
    return change.n_applied;
}

void redisbloom_run_exists(struct call *call)
{
    struct keys keys = call_items(call, 2);
    struct scratch present;
    if (!scratch_take(&present, call, bitmap_bytes(keys.n_keys)))
        return;
    struct entry *entry = engine_find(&call->access, call->args[1]);
    enum status status = entry ? engine_query(&call->access, entry, &keys, present.data)
                               : engine_check_missing(&call->access, call->args[1]);
    if (!entry)
        memset(present.data, 0, bitmap_bytes(keys.n_keys));
    entry_release(entry);

    if (status != STATUS_OK) {
        reply_failure(call, status);
    } else {
        if (call->command->batched == BATCHED_BOOLEANS)
            resp_array(&call->reply, keys.n_keys);
        resp_booleans(&call->reply, present.data, keys.n_keys);
    }
    scratch_free(&present);
}
