/* json_field.c: json-c, and a check for the few values that it changes without saying so. */
#include "input/json_field.h"

#include <ctype.h>

#include "base/status.h"
#include "base/text.h"

enum { MAX_DEPTH = 1024 };

#define HIGHEST "18446744073709551615"
#define LOWEST "-9223372036854775808"
#define REPLACEMENT "\xef\xbf\xbd"
#define NUL_ESCAPE "\\u0000"

enum status json_reader_open(struct json_reader *reader)
{
    *reader = (struct json_reader){.tokener = json_tokener_new_ex(MAX_DEPTH),
                                   .locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    if (!reader->tokener || !reader->locale)
        return fail_no_memory();
    json_tokener_set_flags(reader->tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    /* json-c copies the locale for each line. For any other, glibc takes a process-wide lock. */
    reader->earlier_locale = uselocale(reader->locale);
    return STATUS_OK;
}

void json_reader_close(struct json_reader *reader)
{
    uselocale(reader->earlier_locale);
    if (reader->locale)
        freelocale(reader->locale);
    if (reader->tokener)
        json_tokener_free(reader->tokener);
    buffer_free(&reader->value);
}

/* Counts the fields that `name` can mean, since a dot may also be part of a field's own name. */
static size_t search(struct json_object *object, const char *name, struct json_object **out)
{
    size_t n_matches = 0;
    struct json_object_iter field;
    json_object_object_foreachC(object, field)
    {
        size_t size = strlen(field.key);
        if (strncmp(name, field.key, size) != 0 || (name[size] && name[size] != '.'))
            continue;
        if (!name[size] || !field.val) {
            *out = field.val;
            n_matches++;
        } else if (json_object_is_type(field.val, json_type_object)) {
            n_matches += search(field.val, name + size + 1, out);
        }
    }
    return n_matches;
}

/* Returns false for a value that cannot be a key. A double keeps the text that it was read from. */
static bool append_value(struct json_object *value, struct buffer *out)
{
    enum json_type type = json_object_get_type(value);
    if (type != json_type_string && type != json_type_int && type != json_type_double)
        return type == json_type_null;
    const char *text = json_object_get_string(value);
    size_t size = type == json_type_string ? (size_t)json_object_get_string_len(value)
                                           : strlen(text ? text : "");
    buffer_append(out, text, size);
    /* Even a strict tokener takes NaN and Infinity. */
    return type == json_type_string || (size > 0 && isdigit((unsigned char)text[size - 1]));
}

static enum status parse(struct json_tokener *tokener, struct bytes line, const char *name,
                         struct buffer *out)
{
    json_tokener_reset(tokener);
    struct json_object *object = json_tokener_parse_ex(tokener, line.data, (int)line.size), *value;
    enum json_tokener_error error = json_tokener_get_error(tokener);
    enum status status = STATUS_OK;
    size_t n_matches;
    out->size = 0;
    /* json-c reports success at a NUL byte, whatever follows. */
    if (!json_object_is_type(object, json_type_object) ||
        json_tokener_get_parse_end(tokener) != line.size)
        status = fail_with(STATUS_INVALID,
                           "%s is not one JSON object (jq -c writes one a line, and jq -c '.[]' "
                           "those of an array)%s%s",
                           text_quote(line).text, error ? ": " : "",
                           error == json_tokener_continue ? "it is cut short"
                           : error                        ? json_tokener_error_desc(error)
                                                          : "");
    else if ((n_matches = search(object, name, &value)) != 1)
        status = fail_with(STATUS_INVALID, "%s has %s field %s: see --field", text_quote(line).text,
                           n_matches ? "more than one" : "no", text_quote(bytes_of(name)).text);
    else if (!append_value(value, out))
        status = fail_with(STATUS_INVALID,
                           "field %s is not a string, a number or null in %s: give --field "
                           "OUTER.INNER for one within an object",
                           text_quote(bytes_of(name)).text, text_quote(line).text);
    json_object_put(object);
    return out->failed ? fail_no_memory() : status;
}

/* ---- What json-c changes ----
 *
 * It clamps integers to 64 bits, turns surrogates that it cannot pair into U+FFFD, and cuts a
 * field's name at a NUL. A line may also hold those results in earnest, in this field or another.
 * To tell, alter each one that is written in the line: a true value then changes likewise. */

static void append_altered(struct bytes text, struct buffer *out)
{
    static const struct {
        const char *text;
        char last;
    } marks[] = {{HIGHEST, '4'},   {LOWEST, '7'},     {REPLACEMENT, '\xbc'},
                 {"\\ufffd", 'c'}, {NUL_ESCAPE, '1'}, {"", '\1'}};
    buffer_append(out, text.data, text.size);
    for (size_t i = 0; i < COUNT_OF(marks) && !out->failed; i++) {
        size_t size = max_u64(strlen(marks[i].text), 1); /* the last is a NUL */
        for (size_t at = 0; at + size <= text.size; at++)
            if (text.data[at] == marks[i].text[0] &&
                strncasecmp(text.data + at, marks[i].text, size) == 0)
                out->data[at + size - 1] = marks[i].last;
    }
}

static bool holds(struct bytes text, const char *part)
{
    return text.data && memmem(text.data, text.size, part, strlen(part));
}

static enum status check_unchanged(struct json_reader *reader, struct bytes line, const char *name)
{
    struct bytes value = buffer_bytes(&reader->value);
    bool is_limit = value.data &&
                    (bytes_equal(value, bytes_of(HIGHEST)) || bytes_equal(value, bytes_of(LOWEST)));
    if (!is_limit && !holds(value, REPLACEMENT) && !holds(line, NUL_ESCAPE))
        return STATUS_OK;
    struct buffer altered = {0}, expected = {0}, found = {0};
    append_altered(line, &altered);
    append_altered(value, &expected);
    enum status status = altered.failed || expected.failed
                             ? STATUS_NO_MEMORY
                             : parse(reader->tokener, buffer_bytes(&altered), name, &found);
    if (status != STATUS_NO_MEMORY &&
        (status != STATUS_OK || !bytes_equal(buffer_bytes(&found), buffer_bytes(&expected))))
        status = fail_with(STATUS_INVALID, "field %s of %s %s", text_quote(bytes_of(name)).text,
                           text_quote(line).text,
                           is_limit ? "is an integer beyond 64 bits: write it as a string, in "
                                      "quotes, and use text keys"
                                    : "cannot be read exactly, for a \\u escape of a surrogate, or "
                                      "of a NUL in a name: pipe the keys in with jq -r");
    buffer_free(&altered);
    buffer_free(&expected);
    buffer_free(&found);
    return status;
}

enum status json_field_read(struct json_reader *reader, struct bytes line, const char *name,
                            struct bytes *out)
{
    enum status status = parse(reader->tokener, line, name, &reader->value);
    *out = buffer_bytes(&reader->value);
    return status == STATUS_OK ? check_unchanged(reader, line, name) : status;
}
