/* format_jsonl.c: a key in one field of the JSON object on each line. */
#include "input/format.h"
#include "input/json_field.h"

static inline enum status read_jsonl(struct block *block, struct record *record, void *reader)
{
    struct bytes line = line_trim(record->line.content), value;
    if (line.size == 0)
        return STATUS_OK;
    if (line.data[0] == '#' || line_starts_with(line, "//") || format_is_comment(block, line))
        return format_skip(block, SKIP_COMMENT);
    enum status status = json_field_read(reader, line, block->options->field, &value);
    if (status != STATUS_OK)
        return status;
    status = format_take_value(block, record, value);
    bool is_bad_key = status != STATUS_OK && block->format.type != KEY_TEXT;
    return is_bad_key ? doubts_explain_bad_key(value, false, false) : status;
}

static enum status parse_jsonl(struct block *block)
{
    struct json_reader reader;
    enum status status = json_reader_open(&reader);
    if (status == STATUS_OK)
        status = format_walk(block, read_jsonl, &reader);
    json_reader_close(&reader);
    return status;
}

const struct format format_jsonl = {.parse = parse_jsonl};
