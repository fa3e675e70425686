/* filters.c: the FD.* commands on a filter as a whole. proto/README.md specifies them. */
#include "engine/catalog/catalog.h"
#include "filter/layout.h"
#include "server/commands/settings.h"

static enum status parse_kind(struct bytes word, enum filter_kind *kind)
{
    for (*kind = 0; layout_of(*kind); ++*kind)
        if (bytes_is_word(word, layout_of(*kind)->name))
            return STATUS_OK;
    return fail_with(STATUS_INVALID, "the kind must be BLOOM or CUCKOO, not %s",
                     text_quote(word).text);
}

static void run_reserve(struct call *call)
{
    struct settings settings = {.spec.expansion = FILTER_DEFAULT_EXPANSION};
    enum status status = parse_kind(call->args[2], &settings.spec.kind);
    if (status == STATUS_OK)
        status = settings_parse(&settings, call, 3,
                                SETTING_FD_CAPACITY | SETTING_FD_ERROR | SETTING_KEYS |
                                    SETTING_WINDOW | SETTING_NORENEW | SETTING_NONSCALING);
    if (status == STATUS_OK && (settings.spec.capacity == 0 || settings.spec.error_rate == 0))
        status = fail_with(STATUS_INVALID, "both CAPACITY and ERROR are needed");
    if (status == STATUS_OK)
        status = engine_create(&call->access, call->args[1], &settings.spec, NULL);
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
    struct short_text key_type = key_type_name(info->spec.key_format);
    const struct {
        const char *name;
        const char *text; /* one of these three */
        const double *real;
        uint64_t count;
    } fields[] = {
        {"kind", .text = filter_kind_name(info->spec.kind)},
        {"key_type", .text = key_type.text},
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
        {"max_keys", .count = filter_stats_max_keys(&info->stats, info->spec)},
        {"frozen_layers", .count = info->stats.n_frozen_layers},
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
     .usage = "name BLOOM|CUCKOO CAPACITY n ERROR rate [KEYS text|hex|int|words:N|kmers:K] "
              "[NONSCALING] [WINDOW seconds [NORENEW]]",
     .summary = "Creates a filter."},
    {"FD.CLEAR", run_clear, 1, 1, CMD_WRITES | CMD_CATALOG | CMD_SLOW, .names = NAMES_FIRST,
     .usage = "name", .summary = "Empties a filter, and keeps its settings."},
    {"FD.MERGE", run_merge, 2, ARGS_ANY, CMD_WRITES | CMD_SLOW, .names = NAMES_ALL,
     .usage = "name source [source ...]",
     .summary = "Adds all the keys of Bloom filters of the same shape."},
    {"FD.INFO", run_info, 1, 1, CMD_LOOKUP | CMD_SLOW, .names = NAMES_FIRST, .usage = "name",
     .summary = "Describes a filter."},
    {0},
};
