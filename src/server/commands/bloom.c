/* bloom.c: BF.*, with RedisBloom's replies. */
#include <inttypes.h>
#include <stdio.h>

#include "base/bitmap.h"
#include "server/commands/redisbloom.h"

enum { BITS_SET_PER_STAGE = 8 };

static void run_reserve(struct call *call)
{
    struct settings settings = redisbloom_defaults(FILTER_BLOOM);
    enum status status = settings_take(&settings, SETTING_ERROR, call->args[2]);
    if (status == STATUS_OK)
        status = settings_take(&settings, SETTING_CAPACITY, call->args[3]);
    if (status == STATUS_OK)
        status = settings_parse(&settings, call, 4, SETTING_EXPANSION | SETTING_NONSCALING);
    if (status == STATUS_OK && settings.given & SETTING_NONSCALING &&
        settings.given & SETTING_EXPANSION)
        status = fail_with(STATUS_INVALID, "Nonscaling filters cannot expand");
    redisbloom_reserve(call, status, &settings);
}

static void reply_add_failure(struct call *call, enum status status)
{
    struct entry_info info;
    if (status != STATUS_FULL)
        reply_redisbloom_failure(call, status);
    else if (call_info(call, bloom_target, &info, NULL) == STATUS_OK && info.spec.expansion == 0)
        resp_error(&call->reply, "ERR non scaling filter is full");
    else
        resp_error(&call->reply, "ERR problem inserting into filter: %s", status_message());
}

static void run_add(struct call *call)
{
    struct settings settings = redisbloom_defaults(FILTER_BLOOM);
    uint8_t was_new = 0;
    struct key_write change = {.keys = call_items(call, 2), .answers = &was_new};
    enum status status = call_write_keys(call, redisbloom_target(&settings), &change);
    if (status == STATUS_OK)
        resp_boolean(&call->reply, was_new & 1);
    else
        reply_add_failure(call, status);
}

static size_t run_adds(struct call *call, uint8_t *answers)
{
    return redisbloom_add_pooled(call, FILTER_BLOOM, ADD_ALWAYS, answers);
}

/* The array ends early, with an error, at the first item that does not fit. */
static void add_items(struct call *call, const struct settings *settings, size_t first_item)
{
    struct key_write change = {.keys = call_items(call, first_item)};
    struct scratch was_new;
    if (!scratch_take(&was_new, call, bitmap_bytes(change.keys.n_keys)))
        return;
    change.answers = was_new.data;
    enum status status = call_write_keys(call, redisbloom_target(settings), &change);
    if (status == STATUS_OK || status == STATUS_FULL || change.n_applied > 0) {
        resp_array(&call->reply, change.n_applied + (status != STATUS_OK));
        resp_booleans(&call->reply, was_new.data, change.n_applied);
    }
    if (status != STATUS_OK)
        reply_add_failure(call, status);
    scratch_free(&was_new);
}

static void run_madd(struct call *call)
{
    struct settings settings = redisbloom_defaults(FILTER_BLOOM);
    add_items(call, &settings, 2);
}

static void run_insert(struct call *call)
{
    struct settings settings = redisbloom_defaults(FILTER_BLOOM);
    enum status status = settings_parse(&settings, call, 2,
                                        SETTING_CAPACITY | SETTING_ERROR | SETTING_EXPANSION |
                                            SETTING_NONSCALING | SETTING_NOCREATE | SETTING_ITEMS);
    if (status == STATUS_OK)
        add_items(call, &settings, settings.first_item);
    else
        reply_failure(call, status);
}

static void run_card(struct call *call)
{
    struct entry_info info = {0};
    enum status status = call_info(call, bloom_target, &info, NULL);
    if (status == STATUS_NOT_FOUND)
        status = engine_check_missing(&call->access, call->args[1]);
    if (status == STATUS_OK)
        reply_count(call, info.stats.n_keys);
    else
        reply_redisbloom_failure(call, status);
}

static void run_info(struct call *call)
{
    struct entry_info info;
    enum status status = call_info(call, bloom_target, &info, NULL);
    if (status != STATUS_OK) {
        reply_redisbloom_failure(call, status);
        return;
    }
    /* Some clients reject any field that RedisBloom does not have. */
    const struct info_field fields[] = {
        {"Capacity", info.stats.capacity, .selector = "CAPACITY"},
        {"Size", info.stats.host_bytes, .selector = "SIZE"},
        {"Number of filters", info.stats.n_layers + info.stats.n_frozen_layers,
         .selector = "FILTERS"},
        {"Number of items inserted", info.stats.n_keys, .selector = "ITEMS"},
        {"Expansion rate", info.spec.expansion, .is_null = info.spec.expansion == 0, "EXPANSION"},
    };
    const struct info_field *field = fields, *end = fields + COUNT_OF(fields);
    while (call->n_args == 3 && field < end && !bytes_is_word(call->args[2], field->selector))
        field++;
    if (call->n_args == 2)
        redisbloom_reply_fields(call, fields, COUNT_OF(fields), true);
    else if (field < end)
        redisbloom_reply_fields(call, field, 1, call->reply.version == RESP3);
    else
        resp_error(&call->reply, "Invalid information value");
}

static void run_debug(struct call *call)
{
    struct entry_info info;
    struct layer layers[FILTER_MAX_LAYERS];
    enum status status = call_info(call, bloom_target, &info, layers);
    if (status != STATUS_OK) {
        reply_redisbloom_failure(call, status);
        return;
    }
    char line[256];
    resp_array(&call->reply, 1 + info.stats.n_layers);
    snprintf(line, sizeof line, "size:%" PRIu64, info.stats.n_keys);
    reply_text(call, line);
    for (const struct layer *layer = layers; layer < layers + info.stats.n_layers; layer++) {
        snprintf(line, sizeof line,
                 "bytes:%" PRIu64 " bits:%" PRIu64 " hashes:%d hashwidth:64 capacity:%" PRIu64
                 " size:%" PRIu64 " ratio:%g",
                 layer->size_bytes, layer->size_bytes * 8,
                 layer->shape.n_stages * BITS_SET_PER_STAGE, layer->capacity, layer->n_keys,
                 info.spec.error_rate);
        reply_text(call, line);
    }
}

const struct command bloom_commands[] = {
    {"BF.EXISTS", redisbloom_run_exists, 2, 2, CMD_LOOKUP, BATCHED_BOOLEAN, NAMES_FIRST,
     .usage = "name item", .summary = "Says whether an item may be present."},
    {"BF.MEXISTS", redisbloom_run_exists, 2, ARGS_ANY, CMD_LOOKUP, BATCHED_BOOLEANS, NAMES_FIRST,
     .usage = "name item [item ...]", .summary = "BF.EXISTS for many items."},
    {"BF.ADD", run_add, 2, 2, CMD_WRITES, .names = NAMES_FIRST, .usage = "name item",
     .summary = "Adds an item, and says whether it was new.", .run_pooled = run_adds},
    {"BF.MADD", run_madd, 2, ARGS_ANY, CMD_WRITES, .names = NAMES_FIRST,
     .usage = "name item [item ...]", .summary = "BF.ADD for many items."},
    {"BF.INSERT", run_insert, 3, ARGS_ANY, CMD_WRITES | CMD_SIZES, .names = NAMES_FIRST,
     .usage = "name [CAPACITY n] [ERROR rate] [EXPANSION n] [NOCREATE] [NONSCALING] "
              "ITEMS item [item ...]",
     .summary = "BF.MADD, with settings for a new filter."},
    {"BF.RESERVE", run_reserve, 3, 6, CMD_WRITES | CMD_SIZES, .names = NAMES_FIRST,
     .usage = "name rate capacity [EXPANSION n] [NONSCALING]",
     .summary = "Creates a Bloom filter."},
    {"BF.CARD", run_card, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Counts the adds that were new."},
    {"BF.INFO", run_info, 1, 2, CMD_LOOKUP, .names = NAMES_FIRST,
     .usage = "name [CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION]",
     .summary = "Describes a Bloom filter."},
    {"BF.DEBUG", run_debug, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Describes each layer of a Bloom filter."},
    {0},
};
