/* filters.c: the FD.* commands on a filter as a whole. proto/README.md specifies them. */
#include <math.h>

#include "engine/catalog/catalog.h"
#include "engine/write/merge.h"
#include "server/commands/call.h"

enum { EXPANSION = 2 };

/* Takes 1e9 as well as 1000000000. */
static bool parse_count(struct bytes text, uint64_t *out)
{
    double value;
    if (text_to_u64(text, out))
        return *out > 0;
    if (!text_to_double(text, &value) || value < 1 || value >= 0x1p64 || value != floor(value))
        return false;
    *out = (uint64_t)value;
    return true;
}

static enum status take_option(struct filter_spec *spec, struct bytes option, struct bytes value)
{
    const char *expected;
    bool is_valid;
    if (bytes_is_word(option, "CAPACITY")) {
        expected = "CAPACITY must be a positive whole number";
        is_valid = parse_count(value, &spec->capacity);
    } else if (bytes_is_word(option, "ERROR")) {
        expected = "ERROR must be a rate between 0 and 1";
        is_valid = text_to_double(value, &spec->error_rate) && spec->error_rate > 0 &&
                   spec->error_rate < 1;
    } else if (bytes_is_word(option, "KEYS")) {
        expected = "KEYS must be text, hex or int";
        is_valid = key_type_from_name(value, &spec->key_format.type);
    } else if (bytes_is_word(option, "WINDOW")) {
        expected = "WINDOW must be a whole number of seconds, from 1 to 2^32 - 1";
        uint64_t window_s = 0;
        is_valid = parse_count(value, &window_s) && window_s <= UINT32_MAX;
        spec->window_ms = window_s * 1000;
    } else {
        return fail_with(STATUS_INVALID, "unknown argument %s", text_quote(option).text);
    }
    return is_valid ? STATUS_OK
                    : fail_with(STATUS_INVALID, "%s, not %s", expected, text_quote(value).text);
}

static enum status parse_spec(const struct call *call, struct filter_spec *spec)
{
    bool is_bloom = bytes_is_word(call->args[2], "BLOOM");
    if (!is_bloom && !bytes_is_word(call->args[2], "CUCKOO"))
        return fail_with(STATUS_INVALID, "the kind must be BLOOM or CUCKOO, not %s",
                         text_quote(call->args[2]).text);
    *spec = (struct filter_spec){.kind = is_bloom ? FILTER_BLOOM : FILTER_CUCKOO,
                                 .expansion = EXPANSION};
    for (size_t i = 3; i < call->n_args; i++) {
        struct bytes option = call->args[i];
        if (bytes_is_word(option, "NONSCALING")) {
            spec->expansion = 0;
            continue;
        }
        if (bytes_is_word(option, "NORENEW")) {
            spec->no_renew = true;
            continue;
        }
        struct bytes value = ++i < call->n_args ? call->args[i] : bytes_of("");
        enum status status = take_option(spec, option, value);
        if (status != STATUS_OK)
            return status;
    }
    if (spec->capacity == 0 || spec->error_rate == 0)
        return fail_with(STATUS_INVALID, "both CAPACITY and ERROR are needed");
    return STATUS_OK;
}

static void run_reserve(struct call *call)
{
    struct filter_spec spec;
    enum status status = parse_spec(call, &spec);
    if (status == STATUS_OK)
        status = engine_create(&call->access, call->args[1], &spec, false, NULL);
    reply_ok_or_failure(call, status);
}

static void run_clear(struct call *call)
{
    reply_ok_or_failure(call, engine_clear(&call->access, call->args[1]));
}

static void run_merge(struct call *call)
{
    double error_rate;
    enum status status =
        engine_merge(&call->access, call->args[1], call->args + 2, call->n_args - 2, &error_rate);
    if (status == STATUS_OK)
        resp_double(&call->reply, error_rate);
    else
        reply_failure(call, status);
}

static void reply_info(struct call *call, const struct entry_info *info)
{
    const struct {
        const char *name;
        const char *text; /* one of these three */
        const double *real;
        uint64_t count;
    } fields[] = {
        {"kind", .text = filter_kind_name(info->spec.kind)},
        {"key_type", .text = key_type_name(info->spec.key_format.type)},
        {"key_bytes", .count = info->key_bytes},
        {"capacity", .count = info->stats.capacity},
        {"layers", .count = info->stats.n_layers},
        {"error_rate", .real = &info->spec.error_rate},
        {"keys", .count = info->stats.n_keys},
        {"estimated_keys", .count = info->stats.estimated_distinct_keys},
        {"fill", .real = &info->stats.fill},
        {"estimated_error_rate", .real = &info->stats.estimated_error_rate},
        {"window_seconds", .count = info->spec.window_ms / 1000},
        {"host_bytes", .count = info->stats.host_bytes},
        {"card_bytes", .count = info->card_bytes},
        {"placement", .text = gpu_placement_name(info->placement)},
        {"passed_share", .real = &info->passed_share},
        {"read_only", .count = info->read_only},
        {"window_norenew", .count = info->spec.no_renew},
    };
    resp_map(&call->reply, COUNT_OF(fields));
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        reply_text(call, fields[i].name);
        if (fields[i].text)
            reply_text(call, fields[i].text);
        else if (fields[i].real)
            resp_double(&call->reply, *fields[i].real);
        else
            reply_count(call, fields[i].count);
    }
}

static void run_info(struct call *call)
{
    struct entry_info info;
    enum status status = call_info(call, any_target, &info, NULL);
    if (status == STATUS_OK)
        reply_info(call, &info);
    else
        reply_failure(call, status);
}

const struct command filter_commands[] = {
    {"FD.RESERVE", run_reserve, 2, ARGS_ANY, CMD_WRITES | CMD_SIZES, .names = NAMES_FIRST,
     .usage = "name BLOOM|CUCKOO CAPACITY n ERROR rate [KEYS text|hex|int] [NONSCALING] "
              "[WINDOW seconds [NORENEW]]",
     .summary = "Creates a filter."},
    {"FD.CLEAR", run_clear, 1, 1, CMD_WRITES | CMD_CATALOG | CMD_SLOW, .names = NAMES_FIRST,
     .usage = "name", .summary = "Empties a filter, and keeps its settings."},
    {"FD.MERGE", run_merge, 2, ARGS_ANY, CMD_WRITES | CMD_SLOW, .names = NAMES_ALL,
     .usage = "name source [source ...]",
     .summary = "Adds all the keys of Bloom filters of the same shape."},
    {"FD.INFO", run_info, 1, 1, CMD_LOOKUP, .names = NAMES_FIRST, .usage = "name",
     .summary = "Describes a filter."},
    {0},
};
