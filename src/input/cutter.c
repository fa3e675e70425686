/* cutter.c: the part of reading that cannot be spread over threads. */
#include "input/cutter.h"

#include "base/text.h"
#include "input/format.h"

/* Keeps offsets within a block under 2^32. */
#define MAX_LINE_BYTES GiB
#define MAX_HEAD_BYTES (16 * MiB)
#define MAX_FIRST_LINE_BYTES (512 * KiB) /* beyond which carriage returns are its end */

/* How long a pause in a file's first block is sat out, once. A short file in a pipe is then judged
 * whole before any of its keys is used. */
enum { FIRST_PAUSE_MS = 20 };

/* Returns the last line end among the newest bytes of `text`, or NULL. A file that starts with
 * lines that end in a carriage return, as Macs write, has those turned into line feeds. */
static const char *find_last_line_end(struct cutter *cutter, struct buffer *text, size_t new_bytes)
{
    char *end = text->data + text->size, *start = end - new_bytes;
    if (cutter->line_ends == LINE_ENDS_UNKNOWN) {
        bool has_feed = memchr(start, '\n', new_bytes);
        if (!has_feed && text->size < MAX_FIRST_LINE_BYTES &&
            !stream_has_ended(cutter->source.text))
            return NULL;
        start = text->data;
        /* One carriage return within a line may be a stray byte of a key. More are line ends. */
        bool has_returns = has_feed ? line_count_byte(line_at(start, end).content, '\r') > 1
                                    : memchr(start, '\r', text->size) != NULL;
        cutter->line_ends = has_returns ? LINE_ENDS_RETURN : LINE_ENDS_FEED;
    }
    for (char *c = start; cutter->line_ends == LINE_ENDS_RETURN && c < end; c++)
        *c = *c == '\r' ? '\n' : *c;
    return memrchr(start, '\n', (size_t)(end - start));
}

/* Appends to `text` until it has gained a line end and is full or the input pauses, or the input
 * ends. Sets *whole_bytes to the size of its whole lines. */
static enum status read_lines(struct cutter *cutter, struct buffer *text, size_t *whole_bytes)
{
    struct stream *stream = cutter->source.text;
    size_t full_bytes = *whole_bytes + max_u64(*whole_bytes, cutter->block_bytes);
    bool has_line = false;
    int pause_ms = cutter->line_ends == LINE_ENDS_UNKNOWN ? FIRST_PAUSE_MS : 0;
    while (!stream_has_ended(stream) && !(has_line && text->size >= full_bytes)) {
        if (text->size - *whole_bytes > MAX_LINE_BYTES)
            return fail_with(STATUS_INVALID, "a line is longer than the limit of %s",
                             text_size(MAX_LINE_BYTES).text);
        size_t room_bytes = text->size < full_bytes
                                ? max_u64(full_bytes - text->size, STREAM_MIN_ROOM_BYTES)
                                : cutter->block_bytes;
        if (!buffer_reserve(text, room_bytes + ROW_PADDING_BYTES))
            return STATUS_NO_MEMORY;
        size_t size;
        enum status status = stream_read(stream, has_line ? pause_ms : STREAM_WAIT,
                                         text->data + text->size, room_bytes, &size);
        pause_ms = has_line ? 0 : pause_ms;
        if (status != STATUS_OK)
            return status;
        if (size == 0 && has_line)
            break;
        text->size += size;
        const char *feed = find_last_line_end(cutter, text, size);
        if (feed) {
            *whole_bytes = (size_t)(feed + 1 - text->data);
            has_line = true;
        }
    }
    if (stream_has_ended(stream) && text->size > *whole_bytes) {
        buffer_append(text, "\n", 1);
        *whole_bytes = text->size;
    }
    return text->failed ? STATUS_NO_MEMORY : STATUS_OK;
}

/* Reads past the header. */
static enum status start_file(struct cutter *cutter, struct buffer *text, size_t *whole_bytes)
{
    const struct format *format = formats[cutter->options->file_format];
    struct columns *columns = &cutter->columns;
    struct file_head head = {.name = source_state(&cutter->source).own_name};
    cutter->line_ends = LINE_ENDS_UNKNOWN;
    enum status status;
    do {
        status = read_lines(cutter, text, whole_bytes);
        head.text = (struct bytes){text->data, *whole_bytes};
        head.is_all = stream_has_ended(cutter->source.text) || *whole_bytes > MAX_HEAD_BYTES;
        *columns = (struct columns){.trimming = cutter->options->trimming};
        if (status == STATUS_OK)
            status = format_check_text(head.text);
        if (status == STATUS_OK && format->find_columns)
            status = format->find_columns(cutter->options, &head, columns);
    } while (status == STATUS_OK && columns->needs_more_lines && !head.is_all);

    cutter->header.size = 0;
    if (status == STATUS_OK && columns->header_end > 0) {
        buffer_append(&cutter->header, text->data + columns->header_start,
                      columns->header_end - columns->header_start);
        buffer_drop_front(text, columns->header_end);
        *whole_bytes -= columns->header_end;
    }
    return status;
}

static enum status cut(struct cutter *cutter, struct block *block)
{
    struct buffer *text = &block->text, *partial = &cutter->partial_line;
    size_t whole_bytes = 0;
    buffer_append(text, partial->data, partial->size);
    enum status status = block->starts_file ? start_file(cutter, text, &whole_bytes)
                                            : read_lines(cutter, text, &whole_bytes);
    if (status != STATUS_OK)
        return status;
    partial->size = 0;
    if (text->size > whole_bytes)
        buffer_append(partial, text->data + whole_bytes, text->size - whole_bytes);
    text->size = whole_bytes;
    block->columns = cutter->columns;
    buffer_append(&block->header, cutter->header.data, cutter->header.size);
    if (block->header.size > 0)
        buffer_reserve(&block->header, ROW_PADDING_BYTES);
    block->ends_file = stream_has_ended(cutter->source.text);
    cutter->is_inside_file = !block->ends_file;
    bool failed = partial->failed || cutter->header.failed || block->header.failed;
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

void cutter_cut(struct cutter *cutter, struct block *block)
{
    block->options = cutter->options;
    block->text.size = block->header.size = block->name.size = 0;
    block->columns = (struct columns){0};
    block->starts_file = block->ends_file = !cutter->is_inside_file;
    block->file_number = cutter->n_files += block->starts_file;
    block->status = STATUS_OK;
    enum status status = block->starts_file ? source_next_text(&cutter->source) : STATUS_OK;
    if (status == STATUS_OK && cutter->source.text)
        status = cut(cutter, block);
    if (status != STATUS_OK)
        block_fail(block, status, false);
    block->source = source_state(&cutter->source);
    source_name(&cutter->source, &block->name);
    if (block->name.failed)
        block_fail(block, fail_no_memory(), false);
    cutter->is_done = block->status != STATUS_OK || !cutter->source.text;
    if (cutter->is_done)
        cutter_free(cutter);
}

void cutter_free(struct cutter *cutter)
{
    source_close(&cutter->source);
    buffer_free(&cutter->header);
    buffer_free(&cutter->partial_line);
}
