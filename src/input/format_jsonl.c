/* format_jsonl.c: a key in one field of the JSON object on each line. */
#include "input/format.h"

static inline enum status read_jsonl(struct block *block, struct record *record, void *context)
{
    (void)context;
    struct bytes line = line_trim(record->line.content), name = bytes_of(block->options->field);
    if (line.size == 0)
        return STATUS_OK;
    if (line.data[0] == '#' || line_starts_with(line, "//") || format_is_comment(block, line))
        return format_skip(block, SKIP_COMMENT);
    struct json_field field;
    const char *error = json_field_find(block->json, line.data, line.size, name.data, &field);
    if (error)
        return fail_with(
            STATUS_INVALID,
            "%s is not one JSON object (jq -c writes one a line, and jq -c '.[]' those "
            "of an array): %s",
            text_quote(line).text, error);
    if (field.n_matches != 1)
        return fail_with(STATUS_INVALID, "%s has %s field %s: see --field", text_quote(line).text,
                         field.n_matches ? "more than one" : "no", text_quote(name).text);
    if (!field.text)
        return fail_with(
            STATUS_INVALID,
            "field %s is not a string, a number or null in %s: give --field OUTER.INNER "
            "for one within an object",
            text_quote(name).text, text_quote(line).text);
    struct bytes value = {field.text, field.size};
    enum status status = format_take_value(block, record, value);
    bool is_bad_key = status != STATUS_OK && block->format.type != KEY_TEXT;
    return is_bad_key ? doubts_explain_bad_key(value, false, false) : status;
}

static enum status parse_jsonl(struct block *block)
{
    if (!block->json && !(block->json = json_parser_new()))
        return fail_no_memory();
    return format_walk(block, read_jsonl, NULL);
}

const struct format format_jsonl = {.parse = parse_jsonl};
