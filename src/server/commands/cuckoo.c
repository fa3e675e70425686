/* cuckoo.c: CF.*, with RedisBloom's replies. The variant of a row that adds is its add_mode. */
#include <inttypes.h>
#include <stdio.h>

#include "base/bitmap.h"
#include "server/commands/redisbloom.h"

static enum status check_capacity(const struct filter_spec *spec)
{
    if (spec->capacity < 2 * (uint64_t)spec->reported_bucket_size)
        return fail_with(STATUS_INVALID, "Capacity must be at least 2 * BUCKETSIZE");
    return STATUS_OK;
}

static void run_reserve(struct call *call)
{
    struct settings settings = redisbloom_defaults(FILTER_CUCKOO);
    enum status status = settings_take(&settings, SETTING_CAPACITY, call->args[2]);
    if (status == STATUS_OK)
        status = settings_parse(&settings, call, 3,
                                SETTING_BUCKETSIZE | SETTING_MAXITERATIONS | SETTING_EXPANSION);
    if (status == STATUS_OK)
        status = check_capacity(&settings.spec);
    redisbloom_reserve(call, status, &settings);
}

static void run_add(struct call *call)
{
    enum add_mode mode = call->command->variant;
    struct settings settings = redisbloom_defaults(FILTER_CUCKOO);
    uint8_t was_new = 0;
    struct key_write change = {.keys = call_items(call, 2), .mode = mode, .answers = &was_new};
    enum status status = call_write_keys(call, redisbloom_target(&settings), &change);
    if (status == STATUS_OK)
        resp_boolean(&call->reply, mode == ADD_ALWAYS || was_new & 1);
    else if (status == STATUS_FULL)
        resp_error(&call->reply, "Filter is full");
    else
        reply_redisbloom_failure(call, status);
}

static size_t run_adds(struct call *call, uint8_t *answers)
{
    enum add_mode mode = call->command->variant;
    size_t n_applied = redisbloom_add_pooled(call, FILTER_CUCKOO, mode, answers);
    if (mode == ADD_ALWAYS)
        memset(answers, 0xFF, bitmap_bytes(n_applied));
    return n_applied;
}

/* INSERTNX has three answers, so RESP3 gives it integers too. */
static void reply_inserted(struct call *call, const struct key_write *change)
{
    struct resp_writer writer = call->reply;
    if (change->mode == ADD_IF_ABSENT)
        writer.version = RESP2;
    else
        memset(change->answers, 0xFF, bitmap_bytes(change->n_applied));
    resp_booleans(&writer, change->answers, change->n_applied);
}

static void reply_refused(struct call *call, enum add_mode mode)
{
    if (mode == ADD_ALWAYS && call->reply.version == RESP3)
        resp_boolean(&call->reply, false);
    else
        resp_integer(&call->reply, -1);
}

/* Every item gets an answer, and one may fit after another did not. Going on one by one keeps a
 * batch of refusals from being checked over and over. */
static void insert_after_refusal(struct call *call, struct target target, struct key_write change)
{
    const struct bytes *end = change.keys.items + change.keys.n_keys;
    reply_refused(call, change.mode);
    change.keys.items += change.n_applied + 1;
    for (change.keys.n_keys = 1; change.keys.items < end; change.keys.items++) {
        if (call_write_keys(call, target, &change) == STATUS_OK)
            reply_inserted(call, &change);
        else
            reply_refused(call, change.mode);
    }
}

static void run_insert(struct call *call)
{
    enum add_mode mode = call->command->variant;
    struct settings settings = redisbloom_defaults(FILTER_CUCKOO);
    enum status status =
        settings_parse(&settings, call, 2, SETTING_CAPACITY | SETTING_NOCREATE | SETTING_ITEMS);
    if (status == STATUS_OK)
        status = check_capacity(&settings.spec);
    if (status != STATUS_OK) {
        reply_failure(call, status);
        return;
    }
    struct key_write change = {.keys = call_items(call, settings.first_item), .mode = mode};
    struct scratch was_new;
    if (!scratch_take(&was_new, call, bitmap_bytes(change.keys.n_keys)))
        return;
    change.answers = was_new.data;
    status = call_write_keys(call, redisbloom_target(&settings), &change);
    if (status == STATUS_OK || status == STATUS_FULL || change.n_applied > 0) {
        resp_array(&call->reply, change.keys.n_keys);
        reply_inserted(call, &change);
        if (change.n_applied < change.keys.n_keys)
            insert_after_refusal(call, redisbloom_target(&settings), change);
    } else {
        reply_redisbloom_failure(call, status);
    }
    scratch_free(&was_new);
}

static void run_del(struct call *call)
{
    uint8_t removed = 0;
    struct key_write change = {call_items(call, 2), .deletes = true, .answers = &removed};
    enum status status = call_write_keys(call, cuckoo_target, &change);
    if (status == STATUS_OK)
        resp_boolean(&call->reply, removed & 1);
    else if (status == STATUS_NOT_FOUND)
        resp_error(&call->reply, "Not found");
    else
        reply_redisbloom_failure(call, status);
}

static void run_count(struct call *call)
{
    enum status status;
    uint64_t n_copies = 0;
    struct entry *entry = engine_find(&call->access, call->args[1]);
    if (!entry) {
        status = engine_check_missing(&call->access, call->args[1]);
    } else if (entry_kind(entry) == FILTER_CUCKOO) {
        status = entry_count(&call->access, entry, call->args[2], &n_copies);
    } else {
        struct keys keys = call_items(call, 2);
        uint8_t present = 0;
        status = engine_query(&call->access, entry, &keys, &present);
        n_copies = present & 1;
    }
    entry_release(entry);
    if (status == STATUS_OK)
        reply_count(call, n_copies);
    else
        reply_failure(call, status);
}

/* Moving tags to older layers is how other filters came to lose keys, so this only checks. */
static void run_compact(struct call *call)
{
    struct entry_info info;
    enum status status = call_info(call, cuckoo_target, &info, NULL);
    if (status == STATUS_OK)
        resp_simple(&call->reply, "OK");
    else if (status == STATUS_NOT_FOUND)
        resp_error(&call->reply, "Cuckoo filter was not found");
    else
        reply_redisbloom_failure(call, status);
}

/* On failure this has replied. A filter that CF.* did not make reports the defaults. */
static bool describe(struct call *call, struct entry_info *out)
{
    enum status status = call_info(call, cuckoo_target, out, NULL);
    if (status != STATUS_OK) {
        reply_redisbloom_failure(call, status);
        return false;
    }
    if (out->spec.reported_bucket_size == 0) {
        struct filter_spec defaults = redisbloom_defaults(FILTER_CUCKOO).spec;
        out->spec.reported_bucket_size = defaults.reported_bucket_size;
        out->spec.reported_max_iterations = defaults.reported_max_iterations;
    }
    return true;
}

static void run_info(struct call *call)
{
    struct entry_info info;
    if (!describe(call, &info))
        return;
    const struct info_field fields[] = {
        {"Size", .value = info.stats.host_bytes},
        {"Number of buckets", .value = info.stats.n_buckets},
        {"Number of filters", .value = info.stats.n_layers + info.stats.n_frozen_layers},
        {"Number of items inserted", .value = info.stats.n_keys},
        {"Number of items deleted", .value = info.stats.n_deletes},
        {"Bucket size", .value = info.spec.reported_bucket_size},
        {"Expansion rate", .value = info.spec.expansion},
        {"Max iterations", .value = info.spec.reported_max_iterations},
    };
    redisbloom_reply_fields(call, fields, COUNT_OF(fields), true);
}

static void run_debug(struct call *call)
{
    struct entry_info info;
    if (!describe(call, &info))
        return;
    char line[256];
    snprintf(line, sizeof line,
             "bktsize:%" PRIu32 " buckets:%" PRIu64 " items:%" PRIu64 " deletes:%" PRIu64
             " filters:%zu max_iterations:%" PRIu32 " expansion:%" PRIu32,
             info.spec.reported_bucket_size, info.stats.n_buckets, info.stats.n_keys,
             info.stats.n_deletes, info.stats.n_layers + info.stats.n_frozen_layers,
             info.spec.reported_max_iterations, info.spec.expansion);
    reply_text(call, line);
}

#define INSERT_USAGE "name [CAPACITY n] [NOCREATE] ITEMS item [item ...]"

const struct command cuckoo_commands[] = {
    {"CF.EXISTS", redisbloom_run_exists, 2, 2, CMD_LOOKUP, BATCHED_BOOLEAN, NAMES_FIRST,
     .usage = "name item", .summary = "Says whether an item may be present."},
    {"CF.MEXISTS", redisbloom_run_exists, 2, ARGS_ANY, CMD_LOOKUP, BATCHED_BOOLEANS, NAMES_FIRST,
     .usage = "name item [item ...]", .summary = "CF.EXISTS for many items."},
    {"CF.COUNT", run_count, 2, 2, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name item",
     .summary = "Counts the copies of an item, never too few."},
    {"CF.ADD", run_add, 2, 2, CMD_WRITES, .names = NAMES_FIRST, .usage = "name item",
     .summary = "Adds a copy of an item.", .run_pooled = run_adds, .variant = ADD_ALWAYS},
    {"CF.ADDNX", run_add, 2, 2, CMD_WRITES, .names = NAMES_FIRST, .usage = "name item",
     .summary = "Adds an item, unless it seems present.", .run_pooled = run_adds,
     .variant = ADD_IF_ABSENT},
    {"CF.INSERT", run_insert, 3, ARGS_ANY, CMD_WRITES | CMD_SIZES, .names = NAMES_FIRST,
     .usage = INSERT_USAGE, .summary = "CF.ADD for many items.", .variant = ADD_ALWAYS},
    {"CF.INSERTNX", run_insert, 3, ARGS_ANY, CMD_WRITES | CMD_SIZES, .names = NAMES_FIRST,
     .usage = INSERT_USAGE, .summary = "CF.ADDNX for many items.", .variant = ADD_IF_ABSENT},
    {"CF.DEL", run_del, 2, 2, CMD_WRITES, .names = NAMES_FIRST, .usage = "name item",
     .summary = "Removes a copy of an item that was added."},
    {"CF.RESERVE", run_reserve, 2, 8, CMD_WRITES | CMD_SIZES, .names = NAMES_FIRST,
     .usage = "name capacity [BUCKETSIZE n] [MAXITERATIONS n] [EXPANSION n]",
     .summary = "Creates a cuckoo filter."},
    {"CF.COMPACT", run_compact, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Does nothing to a cuckoo filter."},
    {"CF.INFO", run_info, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Describes a cuckoo filter."},
    {"CF.DEBUG", run_debug, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Describes a cuckoo filter in one line."},
    {0},
};
