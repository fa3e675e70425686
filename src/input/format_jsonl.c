/* format_jsonl.c: a key in one field of the JSON object on each line, exactly as it was written:
 * a string's content, a number's digits, or nothing for null. The field may be a path, "user.id".
 */
#include <ctype.h>
#include <json.h>
#include <locale.h>

#include "input/format.h"

enum { MAX_DEPTH = 1024 };

#define HIGHEST "18446744073709551615"
#define LOWEST "-9223372036854775808"
#define REPLACEMENT "\xef\xbf\xbd"
#define NUL_ESCAPE "\\u0000"

struct json_reader {
    struct json_tokener *tokener;
    struct buffer value;
};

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
    for (size_t i = 0; i < COUNT_OF(marks) && text.data && !out->failed; i++) {
        size_t size = max_u64(strlen(marks[i].text), 1); /* the last is a NUL */
        for (size_t at = 0; at + size <= text.size; at++)
            if (text.data[at] == marks[i].text[0] &&
                strncasecmp(text.data + at, marks[i].text, size) == 0)
                out->data[at + size - 1] = marks[i].last;
    }
}

static bool holds(struct bytes text, const char *part)
{
    return text.size > 0 && memmem(text.data, text.size, part, strlen(part));
}

static enum status check_unchanged(struct json_reader *reader, struct bytes line, const char *name)
{
    struct bytes value = buffer_bytes(&reader->value);
    bool is_limit = bytes_equal(value, bytes_of(HIGHEST)) || bytes_equal(value, bytes_of(LOWEST));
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

/* ---- Lines ---- */

static inline enum status read_jsonl(struct block *block, struct record *record, void *context)
{
    struct json_reader *reader = context;
    struct bytes line = line_trim(record->line.content);
    if (line.size == 0)
        return STATUS_OK;
    if (line.data[0] == '#' || line_starts_with(line, "//") || format_is_comment(block, line))
        return format_skip(block, SKIP_COMMENT);
    enum status status = parse(reader->tokener, line, block->options->field, &reader->value);
    if (status == STATUS_OK)
        status = check_unchanged(reader, line, block->options->field);
    if (status != STATUS_OK)
        return status;
    struct bytes value = buffer_bytes(&reader->value);
    status = format_take_value(block, record, value);
    bool is_bad_key = status != STATUS_OK && block->format.type != KEY_TEXT;
    return is_bad_key ? doubts_explain_bad_key(value, false, false) : status;
}

static enum status parse_jsonl(struct block *block)
{
    /* json-c copies the locale for each line. For any but C, glibc takes a process-wide lock. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail_no_memory();
    locale_t earlier = uselocale(plain);
    struct json_reader reader = {.tokener = json_tokener_new_ex(MAX_DEPTH)};
    enum status status = reader.tokener ? STATUS_OK : fail_no_memory();
    if (status == STATUS_OK) {
        json_tokener_set_flags(reader.tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
        status = format_walk(block, read_jsonl, &reader);
        json_tokener_free(reader.tokener);
    }
    buffer_free(&reader.value);
    uselocale(earlier);
    freelocale(plain);
    return status;
}

const struct format format_jsonl = {.parse = parse_jsonl};
