/* json.c: yajl checks a line and says where its names end, so values are taken as written.
 *
 * yajl's own unescaping is not used: after half a surrogate pair it swallows the next character,
 * and it does not tell where in the line a character came from. */
#include "input/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <yajl/yajl_parse.h>

#include "base/text.h"
#include "input/row.h"

enum { MAX_DEPTH = 1023, MAX_PATH_PARTS = 63 };

_Static_assert((int)JSON_PADDING_BYTES == (int)ROW_PADDING_BYTES, "for row_find_either()");

/* A dot may also be part of a field's own name, so a path can be walked in several ways. Bit n of a
 * way says that a field's name ends after n dots. */
struct step {
    const char *rest;
    uint64_t way;
};

struct json_search {
    const struct json_reader *reader;
    struct bytes line;
    size_t depth, path_depth; /* of the parser; of the innermost object that is on the path */
    struct step steps[MAX_PATH_PARTS + 2];
    const char *value, *closing_brace;
    uint64_t way; /* to `value` */
    bool is_ambiguous, has_other;
};

static const char *position(const struct json_search *search)
{
    return search->line.data + yajl_get_bytes_consumed(search->reader->parser);
}

static int meet_name(void *context, const unsigned char *text, size_t size)
{
    struct json_search *search = context;
    const struct json_reader *reader = search->reader;
    struct bytes name = {(const char *)text, size};
    if (search->depth == 1 && reader->other_name)
        search->has_other |= bytes_equal(name, bytes_of(reader->other_name));
    if (search->depth != search->path_depth)
        return true;
    struct step step = search->steps[search->depth];
    if (strnlen(step.rest, size) < size || memcmp(step.rest, text, size) != 0 ||
        (step.rest[size] && step.rest[size] != '.'))
        return true;
    step.rest += size;
    size_t n_dots =
        line_count_byte((struct bytes){reader->name, (size_t)(step.rest - reader->name)}, '.');
    if (n_dots >= MAX_PATH_PARTS)
        return true;
    step.way |= UINT64_C(1) << n_dots;
    if ((search->way & ((UINT64_C(2) << n_dots) - 1)) == step.way)
        search->value = NULL; /* it lay under this very name */

    const char *value = position(search), *last = search->line.data + search->line.size - 1;
    while (value < last && (*value == ':' || isspace((unsigned char)*value)))
        value++;
    if (!*step.rest || *value == 'n') {
        search->is_ambiguous |= search->value != NULL;
        search->value = value;
        search->way = step.way;
    } else if (*value == '{') {
        search->steps[++search->path_depth] = (struct step){step.rest + 1, step.way};
    }
    return true;
}

static int enter(void *context)
{
    struct json_search *search = context;
    return ++search->depth <= MAX_DEPTH;
}

static int leave(void *context)
{
    struct json_search *search = context;
    search->path_depth -= search->path_depth == search->depth;
    if (--search->depth == 0 && !search->closing_brace)
        search->closing_brace = position(search) - 1;
    return true;
}

/* Parses `text`, which has the size of `line`. Fails with the cause alone. */
static enum status parse(struct json_reader *reader, struct bytes line, const char *text)
{
    static const yajl_callbacks callbacks = {.yajl_map_key = meet_name,
                                             .yajl_start_map = enter,
                                             .yajl_end_map = leave,
                                             .yajl_start_array = enter,
                                             .yajl_end_array = leave};
    if (!reader->search && !(reader->search = malloc(sizeof *reader->search)))
        return fail_no_memory();
    struct json_search *search = reader->search;
    if (!reader->parser) {
        reader->parser = yajl_alloc(&callbacks, NULL, search);
        yajl_config(reader->parser, yajl_allow_multiple_values, 1); /* it cannot be reset */
    }
    search->reader = reader;
    search->line = line;
    search->depth = search->way = 0;
    search->steps[search->path_depth = 1] = (struct step){reader->name, 0};
    search->value = search->closing_brace = NULL;
    search->is_ambiguous = search->has_other = false;
    yajl_status result = yajl_parse(reader->parser, (const unsigned char *)text, line.size);
    if (result == yajl_status_ok && search->closing_brace == line.data + line.size - 1)
        return STATUS_OK;

    unsigned char *error = yajl_get_error(reader->parser, false, NULL, 0);
    const char *cause = search->closing_brace       ? "more follows it"
                        : result == yajl_status_ok  ? "it is cut short"
                        : search->depth > MAX_DEPTH ? "it is nested too deep"
                                                    : (const char *)error;
    status_describe("%.*s", (int)strcspn(cause, "\n"), cause);
    yajl_free_error(reader->parser, error);
    yajl_free(reader->parser);
    reader->parser = NULL;
    return STATUS_INVALID;
}

/* Python writes NaN and Infinity, and people type tabs. Their stand-ins move no other byte. */
static enum status parse_relaxed(struct json_reader *reader, struct bytes line)
{
    static const char *const stand_ins[][2] = {
        {"NaN", "[ ]"}, {"-Infinity", "[       ]"}, {"Infinity", "[      ]"}, {"\t", " "}};
    reader->relaxed.size = 0;
    char *copy = buffer_extend(&reader->relaxed, line.size);
    if (!copy)
        return fail_no_memory();
    const char *end = mempcpy(copy, line.data, line.size);
    for (size_t i = 0; i < COUNT_OF(stand_ins); i++) {
        size_t size = strlen(stand_ins[i][0]);
        for (char *at = copy; (at = memmem(at, (size_t)(end - at), stand_ins[i][0], size));)
            at = mempcpy(at, stand_ins[i][1], size);
    }
    return parse(reader, line, copy);
}

enum status json_find(struct json_reader *reader, struct bytes line, struct json_field *out)
{
    enum status status = line_starts_with(line, "{")
                             ? parse(reader, line, line.data)
                             : fail_with(STATUS_INVALID, "it does not open with a brace");
    if (status == STATUS_INVALID && line_starts_with(line, "{"))
        status = parse_relaxed(reader, line);
    if (status == STATUS_INVALID)
        return fail_with(status,
                         "%s is not one JSON object (jq -c writes one a line, and jq -c '.[]' "
                         "those of an array): %s",
                         text_quote(line).text, status_message());
    if (status != STATUS_OK)
        return status;
    const struct json_search *search = reader->search;
    if (!search->value || search->is_ambiguous)
        return fail_with(STATUS_INVALID, "%s has %s field %s: see --field", text_quote(line).text,
                         search->is_ambiguous ? "more than one" : "no",
                         text_quote(bytes_of(reader->name)).text);

    struct bytes raw = line_after(line, (size_t)(search->value - line.data));
    *out = (struct json_field){JSON_OTHER, raw, search->closing_brace, search->has_other};
    if (raw.data[0] == '"') {
        out->type = JSON_STRING;
        out->raw = line_after(raw, 1);
    } else if (raw.data[0] == 'n') {
        out->type = JSON_NULL;
    } else if (isdigit((unsigned char)raw.data[raw.data[0] == '-'])) {
        out->type = JSON_NUMBER;
        out->raw.size = line_span(raw, LINE_DIGITS "+-.eE");
    }
    return STATUS_OK;
}

void json_reader_free(struct json_reader *reader)
{
    if (reader->parser)
        yajl_free(reader->parser);
    free(reader->search);
    buffer_free(&reader->relaxed);
}

/* Of the escape at `at`, which is \u and four hex digits. */
static uint32_t code_unit(const char *at)
{
    uint32_t code = 0;
    for (size_t i = 2; i < 6; i++)
        code = code * 16 + ((uint32_t)at[i] & 15) + (at[i] > '9' ? 9 : 0);
    return code;
}

static const char *take_escape(const char *at, uint32_t *code)
{
    static const char letters[128] = {
        ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
    if (at[1] != 'u') {
        *code = (uint32_t)(letters[at[1] & 127] ? letters[at[1] & 127] : at[1]);
        return at + 2;
    }
    *code = code_unit(at);
    at += 6;
    if (*code >> 10 != 0xd800 >> 10 || at[0] != '\\' || at[1] != 'u' ||
        code_unit(at) >> 10 != 0xdc00 >> 10)
        return at;
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (code_unit(at) & 0x3ff));
    return at + 6;
}

static char *put_utf8(char *to, uint32_t code)
{
    unsigned n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(n_more ? 0xff80 >> n_more | code >> 6 * n_more : code);
    while (n_more-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * n_more & 0x3f));
    return to;
}

bool json_unescape(struct bytes *raw, bool by_line, struct buffer *out)
{
    if (!buffer_reserve(out, raw->size))
        return true;
    const char *at = raw->data, *end = at + raw->size;
    char *to = out->data + out->size;
    bool is_whole = true;
    while (*at != '"') {
        if (*at != '\\') {
            size_t size = (size_t)(row_find_either(at, end, '"', '\\') - at);
            to = mempcpy(to, at, size);
            at += size;
            continue;
        }
        uint32_t code;
        const char *next = take_escape(at, &code);
        if (by_line && code == '\n' && at > raw->data)
            break;
        is_whole &= code >> 11 != 0xd800 >> 11;
        to = put_utf8(to, code);
        at = next;
    }
    out->size = (size_t)(to - out->data);
    *raw = (struct bytes){at, (size_t)(end - at)};
    return is_whole;
}
