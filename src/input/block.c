/* block.c: from lines to digests. */
#include "input/block.h"

#include <stdio.h>

#include "base/bitmap.h"
#include "base/text.h"

static const char *find_any(struct bytes text, const char *wanted)
{
    const char *found = NULL;
    for (; *wanted && !found; wanted++)
        found = memchr(text.data, *wanted, text.size);
    return found;
}

static bool is_at_first_key(const struct block *block)
{
    return block->starts_file && block->digests.size == 0;
}

static void note(struct block *block, enum surprise surprise)
{
    if (block->first_lines[surprise] == 0)
        block->first_lines[surprise] = block->n_lines + 1;
}

/* Without a header, a row of one cell is the only sign that the separator is the wrong one. */
static enum status check_lone_cell(const struct block *block, struct bytes line)
{
    const struct layout *layout = &block->layout;
    if (layout->separator_is_given && !is_at_first_key(block))
        return STATUS_OK;
    if (!layout->separator_is_unseen)
        return fail_with(STATUS_INVALID, "%s lacks the %s that the first row has: give --separator",
                         text_quote(line).text,
                         text_quote((struct bytes){&layout->row_format.separator, 1}).text);
    const char *other = line.data[0] == '"' ? NULL : find_any(line_trim(line), LAYOUT_SEPARATORS);
    if (other)
        return fail_with(STATUS_INVALID, "%s seems to have columns: try --separator %s",
                         text_quote(line).text, text_quote((struct bytes){other, 1}).text);
    return STATUS_OK;
}

static enum status check_row(const struct block *block, const struct row *row, struct bytes line)
{
    const struct layout *layout = &block->layout;
    const struct row_format *format = &layout->row_format;
    if (row->n_cells == 1 && layout->n_header_cells == 0 &&
        check_lone_cell(block, line) != STATUS_OK)
        return STATUS_INVALID;
    if (row->n_matches == 0)
        return fail_with(STATUS_INVALID, "%s has no column %zu with %s as the separator",
                         text_quote(line).text, format->column + 1,
                         text_quote((struct bytes){&format->separator, 1}).text);
    /* A separator that should have been quoted cuts the key short, or shifts the columns. */
    if (layout->n_header_cells > 0 && row->n_used_cells > layout->n_header_cells)
        return fail_with(STATUS_INVALID, "%s has %zu columns, but the header has %zu",
                         text_quote(line).text, row->n_used_cells, layout->n_header_cells);
    if (row->cell.size == 0)
        return fail_with(STATUS_INVALID, "column %zu is empty in %s", format->column + 1,
                         text_quote(line).text);
    return STATUS_OK;
}

/* Adds the likely cause to the message about a key that does not fit its type. */
static enum status explain_bad_key(const struct block *block, struct bytes key, enum status status)
{
    const struct layout *layout = &block->layout;
    if ((!layout->is_table || layout->separator_is_unseen) &&
        find_any(key, LAYOUT_SEPARATORS ":\" "))
        return fail_with(status, "%s (for a line with columns, give --column and --separator)",
                         status_message());
    if (is_at_first_key(block) && layout->n_header_cells == 0)
        return fail_with(status, "%s (if this line is a header, give --column NAME)",
                         status_message());
    return status;
}

static enum status check_returns(struct block *block, struct bytes line)
{
    if (line_hides_lines(line))
        return fail_with(STATUS_INVALID, "%s has carriage returns within it: %s",
                         text_quote(line).text, LINE_MIXED_ENDS_ADVICE);
    note(block, SURPRISE_RETURN);
    return STATUS_OK;
}

static inline enum status take_key(struct block *block, struct bytes key)
{
    struct bytes trimmed = line_trim(key);
    if (block->format.type != KEY_TEXT)
        key = trimmed;
    uint64_t digest;
    enum status status = key_digest_text(&block->format, key, &digest);
    if (status != STATUS_OK)
        return explain_bad_key(block, key, status);
    if (key.size != trimmed.size)
        note(block, SURPRISE_SPACES);
    buffer_append(&block->digests, &digest, sizeof digest);
    return STATUS_OK;
}

static enum status parse_rows(struct block *block, bool wants_lines)
{
    const struct layout *layout = &block->layout;
    const char *text = block->text.data, *end = text + block->text.size;
    bool keeps_spaces = block->format.type == KEY_TEXT && !layout->is_table;
    bool may_hold_returns = keeps_spaces && memchr(text, '\r', block->text.size);
    while (block->parsed_bytes < block->text.size) {
        struct line line = line_at(text + block->parsed_bytes, end);
        bool is_blank = (keeps_spaces ? line.content : line_trim(line.content)).size == 0;
        struct bytes key = line.content;
        size_t n_lines = 1;
        if (layout->is_table && !is_blank) {
            struct row row;
            enum status status = row_split(&block->splitter, &layout->row_format, &line, end, &row);
            if (status != STATUS_OK || !row.next)
                return status;
            is_blank = row.n_used_cells == 0;
            if (!is_blank && (status = check_row(block, &row, line.content)) != STATUS_OK)
                return status;
            key = row.cell;
            line.next = row.next;
            n_lines = row.n_lines;
            if (n_lines > 1)
                note(block, SURPRISE_MULTILINE);
        } else if (may_hold_returns && memchr(key.data, '\r', key.size) &&
                   check_returns(block, key) != STATUS_OK) {
            return STATUS_INVALID;
        }
        if (!is_blank) {
            enum status status = take_key(block, key);
            if (status != STATUS_OK)
                return status;
            struct line_span span = {(uint32_t)(line.content.data - text),
                                     (uint32_t)(line.next - text)};
            if (wants_lines)
                buffer_append(&block->lines, &span, sizeof span);
        }
        block->n_lines += n_lines;
        block->parsed_bytes = (size_t)(line.next - text);
    }
    return STATUS_OK;
}

void block_parse(struct block *block, const struct keyfile_options *options,
                 struct key_format format)
{
    block->format = format;
    block->digests.size = block->lines.size = 0;
    block->n_lines = block->parsed_bytes = 0;
    memset(block->first_lines, 0, sizeof block->first_lines);
    block->status = STATUS_OK;

    enum status status = block->text.size ? parse_rows(block, options->wants_lines) : STATUS_OK;
    if (status != STATUS_OK)
        block_fail(block, status, true);
    size_t n_keys = block->digests.size / sizeof(uint64_t);
    if (block->digests.failed || block->lines.failed ||
        !buffer_reserve(&block->answers, bitmap_bytes(n_keys))) {
        block_fail(block, fail_no_memory(), false);
        n_keys = 0;
    }
    block->batch = (struct key_batch){
        .n_keys = n_keys,
        .digests = (const uint64_t *)block->digests.data,
        .answers = (uint8_t *)block->answers.data,
        .text = block->text.data,
        .lines = (const struct line_span *)block->lines.data,
        .file_name = block->file_name,
    };
    if (options->answer && n_keys > 0)
        options->answer(options->context, &block->batch);
}

void block_fail(struct block *block, enum status status, bool is_line_error)
{
    block->status = status;
    block->is_line_error = is_line_error;
    snprintf(block->message, sizeof block->message, "%s", status_message());
}

void block_free(struct block *block)
{
    buffer_free(&block->text);
    buffer_free(&block->digests);
    buffer_free(&block->lines);
    buffer_free(&block->answers);
    row_splitter_free(&block->splitter);
}

uint64_t key_batch_line_number(const struct key_batch *batch, size_t key)
{
    return batch->first_line_number +
           line_count((struct bytes){batch->text, batch->lines[key].start});
}
