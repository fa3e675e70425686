/* options.c: from an option's text to its field. */
#include "cli/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

__extension__ typedef unsigned __int128 uint128;

/* digits x 10^exponent: exact where a double is not, as in 1.1e9 or 2^64 - 1. */
struct decimal {
    uint64_t digits;
    int exponent;
    bool overflowed;
};

/* Returns what follows the number, or NULL if there is none. */
static const char *read_decimal(const char *text, struct decimal *out)
{
    *out = (struct decimal){0};
    bool in_fraction = false, any_digit = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
            continue;
        }
        any_digit = true;
        out->exponent -= in_fraction;
        out->overflowed |= __builtin_mul_overflow(out->digits, 10, &out->digits) ||
                           __builtin_add_overflow(out->digits, *text - '0', &out->digits);
    }
    if (tolower((unsigned char)*text) == 'e' &&
        isdigit((unsigned char)text[1 + (text[1] == '+')])) {
        char *end;
        out->exponent += (int)min_u64(strtoull(text + 1, &end, 10), 1000);
        text = end;
    }
    return any_digit ? text : NULL;
}

/* Returns 0 for a suffix that means nothing. */
static uint64_t read_unit(const char *suffix, bool is_size)
{
    static const char prefixes[] = "kmgtp";
    const char *prefix = *suffix ? strchr(prefixes, tolower((unsigned char)*suffix)) : NULL;
    const char *rest = suffix + (prefix != NULL);
    uint64_t base = 0;
    if (!*rest)
        base = is_size ? 1024 : 1000;
    else if (is_size && strcasecmp(rest, "B") == 0)
        base = 1000;
    else if (is_size && prefix && (strcasecmp(rest, "iB") == 0 || strcasecmp(rest, "i") == 0))
        base = 1024;
    uint64_t unit = base != 0;
    for (const char *p = prefixes; prefix && p <= prefix; p++)
        unit *= base;
    return unit;
}

static enum status parse_quantity(const char *text, bool is_size, uint64_t *out)
{
    struct short_text quoted = text_quote(bytes_of(text));
    struct decimal number;
    const char *suffix = read_decimal(text, &number);
    uint64_t unit = suffix ? read_unit(suffix + (*suffix == ' '), is_size) : 0;
    if (!unit)
        return fail_with(STATUS_INVALID, "%s is not %s", quoted.text,
                         is_size ? "a size, such as 4096, 512MiB or 8GB"
                                 : "a number, such as 1000, 1e9 or 2G");
    uint128 value = (uint128)number.digits * unit;
    bool has_fraction = false;
    for (; number.exponent < 0; number.exponent++, value /= 10)
        has_fraction |= value % 10 != 0;
    for (; number.exponent > 0 && value <= UINT64_MAX; number.exponent--)
        value *= 10;
    if (number.overflowed || value > UINT64_MAX)
        return fail_with(STATUS_INVALID, "%s does not fit in 64 bits", quoted.text);
    if (has_fraction && (!is_size || unit == 1))
        return fail_with(STATUS_INVALID, "%s is not a whole number", quoted.text);
    *out = (uint64_t)value;
    return STATUS_OK;
}

static enum status set_quantity(const struct option_spec *option, const char *text, void *field)
{
    bool is_size = option->type == OPTION_TYPE_SIZE;
    uint64_t value;
    enum status status = parse_quantity(text, is_size, &value);
    if (status != STATUS_OK)
        return status;
    uint64_t max = option->max ? option->max : UINT64_MAX >> (64 - 8 * option->field_bytes);
    if (value < option->min || value > max) {
        uint64_t limit = value > max ? max : option->min;
        struct short_text shown = is_size ? text_size(limit) : text_decimal(limit);
        return fail_with(STATUS_INVALID, "%s is out of range: the %s is %s",
                         text_quote(bytes_of(text)).text, value > max ? "most" : "least",
                         shown.text);
    }
    memcpy(field, &value, option->field_bytes); /* the low bytes come first */
    return STATUS_OK;
}

static const char *choice_at(const struct option_spec *option, unsigned index)
{
    return option->choice_at ? option->choice_at(index) : option->choices[index];
}

static enum status set_choice(const struct option_spec *option, const char *text, unsigned *field)
{
    for (unsigned i = 0; choice_at(option, i); i++)
        if (strcasecmp(text, choice_at(option, i)) == 0) {
            *field = i;
            return STATUS_OK;
        }
    return fail_with(STATUS_INVALID, "%s is not one of %s", text_quote(bytes_of(text)).text,
                     option_choices(option, ", ").text);
}

static enum status set_path(const char *text, const char **field)
{
    if (!*text) /* most often a shell variable that was never set */
        return fail_with(STATUS_INVALID, "the path is empty");
    if (text[0] == '~' && (text[1] == '/' || !text[1]))
        return fail_with(STATUS_INVALID, "~ is not expanded here: write the whole path");
    *field = text;
    return STATUS_OK;
}

enum status option_set(const struct option_spec *option, const char *text, void *field)
{
    switch (option->type) {
    case OPTION_TYPE_FLAG:
        *(bool *)field = !text || strcasecmp(text, "yes") == 0;
        return *(bool *)field || strcasecmp(text, "no") == 0
                   ? STATUS_OK
                   : fail_with(STATUS_INVALID, "%s is not yes or no",
                               text_quote(bytes_of(text)).text);
    case OPTION_TYPE_PATH:
        return set_path(text, field);
    case OPTION_TYPE_TEXT:
        *(const char **)field = text;
        return STATUS_OK;
    case OPTION_TYPE_LIST:
        return text_list_append(field, text);
    case OPTION_TYPE_COUNT:
    case OPTION_TYPE_SIZE:
        return set_quantity(option, text, field);
    case OPTION_TYPE_REAL:
        return text_to_double(bytes_of(text), field)
                   ? STATUS_OK
                   : fail_with(STATUS_INVALID, "%s is not a number, such as 0.001 or 1e-6",
                               text_quote(bytes_of(text)).text);
    case OPTION_TYPE_CHOICE:
        break;
    }
    return set_choice(option, text, field);
}

struct short_text option_choices(const struct option_spec *option, const char *separator)
{
    struct short_text list = {""};
    for (unsigned i = 0; choice_at(option, i); i++) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s%s", i ? separator : "",
                 choice_at(option, i));
    }
    return list;
}

enum status text_list_append(struct text_list *list, const char *text)
{
    size_t n_items = list->n_items;
    if ((n_items & (n_items - 1)) == 0) { /* the capacity is the next power of two */
        const char **items = reallocarray(list->items, n_items ? 2 * n_items : 1, sizeof *items);
        if (!items)
            return fail_no_memory();
        list->items = items;
    }
    list->items[list->n_items++] = text;
    return STATUS_OK;
}
