/* settings.c: each option is a row, with the words in which its commands refuse a value. */
#include "server/commands/settings.h"

#include <math.h>

/* RedisBloom takes a looser rate to mean this one. */
#define LOOSEST_ERROR_RATE 0.25

static const struct row {
    enum setting setting;
    const char *name;
    const char *expected; /* NULL if it takes no value */
    const char *noun;     /* only for RedisBloom's wording */
} rows[] = {
    {SETTING_FD_CAPACITY, "CAPACITY", .expected = "a positive whole number"},
    {SETTING_FD_ERROR, "ERROR", .expected = "a rate between 0 and 1"},
    {SETTING_KEYS, "KEYS", .expected = KEY_TYPE_CHOICES},
    {SETTING_WINDOW, "WINDOW", .expected = "a whole number of seconds, from 1 to 2^32 - 1"},
    {SETTING_NORENEW, .name = "NORENEW"},
    {SETTING_NONSCALING, .name = "NONSCALING"},
    {SETTING_CAPACITY, "CAPACITY", "a positive integer", "capacity"},
    {SETTING_ERROR, "ERROR", "between 0 and 1", "error rate"},
    {SETTING_EXPANSION, "EXPANSION", "an integer from 0 to 32768", "expansion"},
    {SETTING_BUCKETSIZE, "BUCKETSIZE", "an integer from 1 to 255", "BUCKETSIZE"},
    {SETTING_MAXITERATIONS, "MAXITERATIONS", "an integer from 1 to 65535", "MAXITERATIONS"},
    {SETTING_NOCREATE, .name = "NOCREATE"},
    {SETTING_ITEMS, "ITEMS", .noun = "items"},
};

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

static bool parse_in_range(struct bytes text, uint32_t least, uint32_t most, uint32_t *out)
{
    uint64_t value = 0;
    bool is_valid = text_to_u64(text, &value) && value >= least && value <= most;
    *out = (uint32_t)value;
    return is_valid;
}

static bool parse_value(struct filter_spec *spec, enum setting setting, struct bytes text)
{
    uint64_t window_s = 0;
    switch (setting) {
    case SETTING_FD_CAPACITY:
        return parse_count(text, &spec->capacity);
    case SETTING_CAPACITY:
        spec->default_sized = false;
        return text_to_u64(text, &spec->capacity) && spec->capacity > 0;
    case SETTING_FD_ERROR:
    case SETTING_ERROR:
        if (!text_to_double(text, &spec->error_rate) || spec->error_rate >= 1)
            return false;
        spec->error_rate =
            fmin(spec->error_rate, setting == SETTING_ERROR ? LOOSEST_ERROR_RATE : 1);
        return spec->error_rate > 0;
    case SETTING_KEYS:
        return key_type_from_name(text, &spec->key_format);
    case SETTING_WINDOW:
        spec->window_ms =
            parse_count(text, &window_s) && window_s <= UINT32_MAX ? window_s * 1000 : 0;
        return spec->window_ms > 0;
    case SETTING_EXPANSION:
        return parse_in_range(text, 0, 32768, &spec->expansion);
    case SETTING_BUCKETSIZE:
        return parse_in_range(text, 1, 255, &spec->reported_bucket_size);
    default:
        return parse_in_range(text, 1, 65535, &spec->reported_max_iterations);
    }
}

enum status settings_take(struct settings *settings, enum setting setting, struct bytes value)
{
    const struct row *row = rows;
    while (row->setting != setting)
        row++;
    if (parse_value(&settings->spec, setting, value))
        return STATUS_OK;
    return row->noun ? fail_with(STATUS_INVALID, "bad %s %s: it must be %s", row->noun,
                                 text_quote(value).text, row->expected)
                     : fail_with(STATUS_INVALID, "%s must be %s, not %s", row->name, row->expected,
                                 text_quote(value).text);
}

static const struct row *row_named(struct bytes word, unsigned allowed)
{
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (row->setting & allowed && bytes_is_word(word, row->name))
            return row;
    return NULL;
}

enum status settings_parse(struct settings *settings, const struct call *call, size_t first,
                           unsigned allowed)
{
    enum status status = STATUS_OK;
    for (size_t i = first; i < call->n_args && !settings->first_item && status == STATUS_OK; i++) {
        const struct row *row = row_named(call->args[i], allowed);
        bool is_last = i + 1 == call->n_args;
        if (!row || (row->noun && is_last))
            return fail_with(STATUS_INVALID, "%s %s", row ? "nothing follows" : "unknown argument",
                             text_quote(call->args[i]).text);
        settings->given |= row->setting;
        if (row->setting == SETTING_ITEMS)
            settings->first_item = i + 1;
        else if (row->expected)
            status =
                settings_take(settings, row->setting, is_last ? bytes_of("") : call->args[++i]);
    }
    if (status == STATUS_OK && allowed & ~settings->given & SETTING_ITEMS)
        return fail_with(STATUS_INVALID, "wrong number of arguments: ITEMS is missing");
    if (settings->spec.expansion == 0) /* EXPANSION 0 does not contradict NONSCALING */
        settings->given &= ~(unsigned)SETTING_EXPANSION;
    if (settings->given & SETTING_NONSCALING)
        settings->spec.expansion = 0;
    settings->spec.no_renew = settings->given & SETTING_NORENEW;
    return status;
}
