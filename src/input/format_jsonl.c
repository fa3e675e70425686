/* format_jsonl.c: a key in one field of the JSON object on each line, exactly as it was written:
 * a string's content, a number's digits, or nothing for null. */
#include "input/format.h"
#include "input/json.h"

struct jsonl {
    struct json_reader reader;
    struct buffer string;
};

/* Most programs that write or read such a number round it. */
static bool is_huge_integer(struct bytes number)
{
    uint64_t high;
    int64_t low;
    return !line_find_any(number, ".eE") && !text_to_u64(number, &high) &&
           !text_to_i64(number, &low);
}

static enum status find_value(struct jsonl *jsonl, struct bytes line, struct bytes *value)
{
    struct json_field field;
    enum status status = json_find(&jsonl->reader, line, &field);
    if (status != STATUS_OK)
        return status;
    const char *fault = NULL;
    jsonl->string.size = 0;
    if (field.type == JSON_OTHER)
        fault = "is not a string, a number or null: give --field OUTER.INNER for one within an "
                "object";
    else if (field.type == JSON_NUMBER && is_huge_integer(field.raw))
        fault = "is an integer beyond 64 bits: write it as a string, in quotes, and use text keys";
    else if (field.type == JSON_STRING && !json_unescape(&field.raw, false, &jsonl->string))
        fault = "has a \\u escape of half a surrogate pair: pipe the keys in with jq -r";
    if (fault)
        return fail_with(STATUS_INVALID, "field %s of %s %s",
                         text_quote(bytes_of(jsonl->reader.name)).text, text_quote(line).text,
                         fault);
    *value = field.type == JSON_NUMBER ? field.raw : buffer_bytes(&jsonl->string);
    return jsonl->string.failed ? fail_no_memory() : STATUS_OK;
}

static inline enum status read_jsonl(struct block *block, struct record *record, void *context)
{
    struct bytes line = line_trim(record->line.content), value;
    if (line.size == 0)
        return STATUS_OK;
    if (line.data[0] == '#' || line_starts_with(line, "//") ||
        format_is_comment(block->options, line))
        return format_skip(block, SKIP_COMMENT);
    enum status status = find_value(context, line, &value);
    if (status != STATUS_OK)
        return status;
    status = format_take_value(block, record, value);
    bool is_bad_key = status != STATUS_OK && block->format.type != KEY_TEXT;
    return is_bad_key ? doubts_explain_bad_key(value, false, false) : status;
}

static enum status parse_jsonl(struct block *block)
{
    struct jsonl jsonl = {.reader.name = block->options->field};
    enum status status = format_walk(block, read_jsonl, &jsonl);
    json_reader_free(&jsonl.reader);
    buffer_free(&jsonl.string);
    return status;
}

const struct format format_jsonl = {.parse = parse_jsonl};
