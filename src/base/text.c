/* text.c: strict number parsing, and escaping. */
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool text_to_u64(struct bytes text, uint64_t *out)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned char)text.data[i] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    *out = value;
    return text.size > 0;
}

bool text_to_i64(struct bytes text, int64_t *out)
{
    bool negative = text.size > 0 && text.data[0] == '-';
    uint64_t magnitude;
    if (!text_to_u64((struct bytes){text.data + negative, text.size - negative}, &magnitude) ||
        magnitude > (uint64_t)INT64_MAX + negative)
        return false;
    *out = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

bool text_to_double(struct bytes text, double *out)
{
    char copy[400];
    if (text.size == 0 || text.size >= sizeof copy || isspace((unsigned char)text.data[0]))
        return false;
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    char *end;
    *out = strtod(copy, &end);
    return end == copy + text.size && isfinite(*out);
}

struct short_text text_quote(struct bytes text)
{
    struct short_text quoted = {"'"};
    char *to = quoted.text + 1;
    const char *last = quoted.text + sizeof quoted.text - sizeof "\\xNN'...";
    size_t i = 0;
    for (; i < text.size && to <= last; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\')
            *to++ = (char)byte;
        else
            to += snprintf(to, sizeof "\\xNN", "\\x%02x", byte);
    }
    snprintf(to, sizeof "'...", "%s", i < text.size ? "'..." : "'");
    return quoted;
}

struct short_text text_decimal(uint64_t value)
{
    struct short_text digits;
    snprintf(digits.text, sizeof digits.text, "%" PRIu64, value);
    return digits;
}

struct short_text text_size(uint64_t size_bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)size_bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    struct short_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 2 : 0, value, units[unit]);
    return size;
}
