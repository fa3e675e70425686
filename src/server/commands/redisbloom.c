/* redisbloom.c: RedisBloom's options, and its lookups. */
#include "server/commands/redisbloom.h"

#include <inttypes.h>

#include "base/bitmap.h"

/* RedisBloom takes a looser rate to mean this one. */
#define LOOSEST_ERROR_RATE 0.25

enum { MAX_BUCKET_SIZE = 255, MAX_ITERATIONS = 65535 };

struct redisbloom_request redisbloom_defaults(enum filter_kind kind)
{
    struct filter_spec spec = {.kind = kind, .error_rate = 0.01, .default_sized = true};
    if (kind == FILTER_BLOOM) {
        spec.capacity = 100;
        spec.expansion = 2;
    } else {
        /* One layer of these tags uses about a hundredth of the rate. The rest is for growth. */
        spec.tag_bits = 16;
        spec.capacity = 1024;
        spec.expansion = 1;
        spec.reported_bucket_size = 2;
        spec.reported_max_iterations = 20;
    }
    return (struct redisbloom_request){.spec = spec};
}

static enum status parse_in_range(struct bytes text, const char *what, uint32_t least,
                                  uint32_t most, uint32_t *out)
{
    uint64_t value;
    if (!text_to_u64(text, &value) || value < least || value > most)
        return fail_with(STATUS_INVALID,
                         "bad %s %s: it must be an integer from %" PRIu32 " to %" PRIu32, what,
                         text_quote(text).text, least, most);
    *out = (uint32_t)value;
    return STATUS_OK;
}

enum status redisbloom_set(struct redisbloom_request *request, enum redisbloom_options option,
                           struct bytes value)
{
    struct filter_spec *spec = &request->spec;
    switch (option) {
    case OPTION_CAPACITY:
        spec->default_sized = false;
        if (!text_to_u64(value, &spec->capacity) || spec->capacity == 0)
            return fail_with(STATUS_INVALID, "bad capacity %s: it must be a positive integer",
                             text_quote(value).text);
        return STATUS_OK;
    case OPTION_ERROR:
        if (!text_to_double(value, &spec->error_rate) || spec->error_rate <= 0 ||
            spec->error_rate >= 1)
            return fail_with(STATUS_INVALID, "bad error rate %s: it must be between 0 and 1",
                             text_quote(value).text);
        if (spec->error_rate > LOOSEST_ERROR_RATE)
            spec->error_rate = LOOSEST_ERROR_RATE;
        return STATUS_OK;
    case OPTION_EXPANSION:
        request->asks_to_expand = true;
        return parse_in_range(value, "expansion", 0, REDISBLOOM_MAX_EXPANSION, &spec->expansion);
    case OPTION_BUCKETSIZE:
        return parse_in_range(value, "BUCKETSIZE", 1, MAX_BUCKET_SIZE, &spec->reported_bucket_size);
    default:
        return parse_in_range(value, "MAXITERATIONS", 1, MAX_ITERATIONS,
                              &spec->reported_max_iterations);
    }
}

/* 0 if the word is no option. */
static enum redisbloom_options option_named(struct bytes word)
{
    /* In the order of enum redisbloom_options. */
    static const char *const names[] = {"CAPACITY",   "ERROR",         "EXPANSION", "NONSCALING",
                                        "BUCKETSIZE", "MAXITERATIONS", "NOCREATE",  "ITEMS"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (bytes_is_word(word, names[i]))
            return 1U << i;
    }
    return 0;
}

enum status redisbloom_parse(const struct call *call, size_t first, unsigned allowed,
                             struct redisbloom_request *request)
{
    enum status status = STATUS_OK;
    for (size_t i = first; i < call->n_args && !request->first_item && status == STATUS_OK; i++) {
        struct bytes word = call->args[i];
        enum redisbloom_options option = option_named(word) & allowed;
        if (!option)
            status = fail_with(STATUS_INVALID, "unknown argument %s", text_quote(word).text);
        else if (option == OPTION_NONSCALING)
            request->nonscaling = true;
        else if (option == OPTION_NOCREATE)
            request->no_create = true;
        else if (i + 1 == call->n_args)
            status = fail_with(STATUS_INVALID, "nothing follows %s", text_quote(word).text);
        else if (option == OPTION_ITEMS)
            request->first_item = i + 1;
        else
            status = redisbloom_set(request, option, call->args[++i]);
    }
    if (status == STATUS_OK && allowed & OPTION_ITEMS && !request->first_item)
        return fail_with(STATUS_INVALID, "wrong number of arguments: ITEMS is missing");
    request->asks_to_expand &= request->spec.expansion > 0;
    if (request->nonscaling)
        request->spec.expansion = 0;
    return status;
}

struct target redisbloom_target(const struct redisbloom_request *request)
{
    return (struct target){&request->spec.kind, request->no_create ? NULL : &request->spec};
}

void redisbloom_reserve(struct call *call, enum status parsed,
                        const struct redisbloom_request *request)
{
    enum status status = parsed;
    if (status == STATUS_OK)
        status = engine_create(&call->access, call->args[1], &request->spec, false, NULL);
    if (status == STATUS_EXISTS) {
        struct entry *entry = engine_find(&call->access, call->args[1]);
        if (entry && entry_kind(entry) != request->spec.kind)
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

void redisbloom_reply_field(struct call *call, const char *name, uint64_t value)
{
    resp_simple(&call->reply, name);
    reply_count(call, value);
}

size_t redisbloom_add_pooled(struct call *call, enum filter_kind kind, enum add_mode mode,
                             uint8_t *answers)
{
    struct redisbloom_request request = redisbloom_defaults(kind);
    struct change change = {.keys = call_items(call, 2), .mode = mode};
    change.answers = answers;
    call_add(call, redisbloom_target(&request), &change); /* `run` meets any failure again */
    return change.n_applied;
}

static void reply_lookups(struct call *call, bool as_array)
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
        if (as_array)
            resp_array(&call->reply, keys.n_keys);
        resp_booleans(&call->reply, present.data, keys.n_keys);
    }
    scratch_free(&present);
}

void redisbloom_run_exists(struct call *call)
{
    reply_lookups(call, false);
}

void redisbloom_run_mexists(struct call *call)
{
    reply_lookups(call, true);
}
