/* cutter.c: the part of reading that cannot be spread over threads. */
#include "input/cutter.h"

#include "base/text.h"
#include "input/format.h"

/* Keeps offsets within a block under 2^32. */
#define MAX_LINE_BYTES GiB
#define MAX_FIRST_LINE_BYTES (512 * KiB) /* beyond which carriage returns are its end */

/* How long a pause in a file's first block is sat out, once. A short file in a pipe is then judged
 * whole before any of its keys is used. */
enum { FIRST_PAUSE_MS = 20 };

enum { MIN_PEEK_BYTES = 4 * KiB };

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
static enum status read_lines(struct cutter *cutter, struct buffer *text, bool needs_line,
                              size_t *whole_bytes)
{
    struct stream *stream = cutter->source.text;
    size_t full_bytes = *whole_bytes + max_u64(*whole_bytes / 4, cutter->block_bytes);
    bool heeds_pauses = *whole_bytes < cutter->block_bytes; /* or the search would be quadratic */
    bool has_line = false;
    int pause_ms = cutter->line_ends == LINE_ENDS_UNKNOWN ? FIRST_PAUSE_MS : 0;
    while (!stream_has_ended(stream) && !((has_line || !needs_line) && text->size >= full_bytes)) {
        if (text->size - *whole_bytes > MAX_LINE_BYTES)
            return fail_with(STATUS_INVALID, "a line is longer than the limit of %s",
                             text_size(MAX_LINE_BYTES).text);
        size_t room_bytes = text->size < full_bytes
                                ? max_u64(full_bytes - text->size, STREAM_MIN_ROOM_BYTES)
                                : cutter->block_bytes;
        if (!buffer_reserve(text, room_bytes + ROW_PADDING_BYTES))
            return STATUS_NO_MEMORY;
        size_t size;
        enum status status = stream_read(stream, has_line && heeds_pauses ? pause_ms : STREAM_WAIT,
                                         text->data + text->size, room_bytes, &size);
        pause_ms = has_line ? 0 : pause_ms;
        if (status != STATUS_OK)
            return status;
        if (size == 0 && has_line && heeds_pauses)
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
        status = read_lines(cutter, text, true, whole_bytes);
        head.text = (struct bytes){text->data, *whole_bytes};
        head.is_all = stream_has_ended(cutter->source.text) || *whole_bytes > FORMAT_MAX_HEAD_BYTES;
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

/* Reads on until a record ends, or a piece of one can go. Sets *cut_bytes to where. */
static enum status read_records(struct cutter *cutter, struct buffer *text, size_t *cut_bytes)
{
    const struct keyfile_options *options = cutter->options;
    const struct format *format = formats[options->file_format];
    const char *feed = text->size ? memrchr(text->data, '\n', text->size) : NULL;
    size_t whole_bytes = feed ? (size_t)(feed + 1 - text->data) : 0;
    enum status status = buffer_reserve(text, ROW_PADDING_BYTES) ? STATUS_OK : STATUS_NO_MEMORY;
    while (status == STATUS_OK && !stream_has_ended(cutter->source.text)) {
        *cut_bytes =
            format->find_end(&cutter->columns, (struct bytes){text->data, whole_bytes}, true);
        if (*cut_bytes > 0)
            return STATUS_OK;
        bool is_full = text->size >= cutter->block_bytes;
        if (options->takes_pieces && is_full &&
            format->start_rest(options->format, &cutter->columns, buffer_bytes(text),
                               &cutter->uncut)) {
            cutter->n_repeated_lines = line_count(buffer_bytes(&cutter->uncut));
            break;
        }
        if (text->size > MAX_LINE_BYTES)
            return fail_with(STATUS_INVALID, "a record is longer than the limit of %s",
                             text_size(MAX_LINE_BYTES).text);
        status = read_lines(cutter, text, is_full || !options->takes_pieces, &whole_bytes);
    }
    if (text->size > 0 && text->data[text->size - 1] != '\n') {
        buffer_append(text, "\n", 1);
        cutter->n_repeated_lines += cutter->n_repeated_lines > 0;
    }
    *cut_bytes = text->size;
    return text->failed ? STATUS_NO_MEMORY : status;
}

/* One thread cannot copy a file as fast as the others parse records. So where it can, it only peeks
 * for the end of one, and leaves the block for its parser to read. */
static enum status skip_records(struct cutter *cutter, struct block *block)
{
    const struct format *format = formats[cutter->options->file_format];
    struct stream *stream = cutter->source.text;
    if (!stream_can_seek(stream) || cutter->line_ends != LINE_ENDS_FEED ||
        block->n_repeated_lines > 0 || cutter->uncut.size > cutter->block_bytes)
        return STATUS_OK;
    uint64_t start = stream->stored_bytes - stream_ahead(stream).size - cutter->uncut.size;
    for (size_t wanted = MIN_PEEK_BYTES; wanted <= cutter->block_bytes; wanted *= 4) {
        size_t size = wanted;
        enum status status =
            buffer_reserve(&block->text, wanted + ROW_PADDING_BYTES)
                ? stream_peek(stream, start + cutter->block_bytes, block->text.data, &size)
                : STATUS_NO_MEMORY;
        if (status != STATUS_OK || size < wanted)
            return status;
        const char *text = block->text.data, *first = memchr(text, '\n', size);
        if (!first)
            continue;
        struct bytes lines = {first + 1, (size_t)((char *)memrchr(text, '\n', size) - first)};
        size_t end =
            format->find_end ? format->find_end(&cutter->columns, lines, false) : lines.size;
        if (end == 0)
            continue;
        cutter->uncut.size = 0;
        return stream_skip(stream, start, cutter->block_bytes + (size_t)(lines.data - text) + end,
                           &block->unread);
    }
    return STATUS_OK;
}

static enum status read_text(struct cutter *cutter, struct block *block)
{
    struct buffer *text = &block->text, *uncut = &cutter->uncut;
    bool has_long_records = formats[cutter->options->file_format]->find_end;
    size_t cut_bytes = 0;
    buffer_append(text, uncut->data, uncut->size);
    uncut->size = 0;
    enum status status = block->starts_file ? start_file(cutter, text, &cut_bytes) : STATUS_OK;
    if (status == STATUS_OK && has_long_records)
        status = read_records(cutter, text, &cut_bytes);
    else if (status == STATUS_OK && !block->starts_file)
        status = read_lines(cutter, text, true, &cut_bytes);
    if (status == STATUS_OK && text->size > cut_bytes) {
        buffer_append(uncut, text->data + cut_bytes, text->size - cut_bytes);
        text->size = cut_bytes;
    }
    return status;
}

static enum status cut(struct cutter *cutter, struct block *block)
{
    enum status status = block->starts_file ? STATUS_OK : skip_records(cutter, block);
    if (status == STATUS_OK && block->unread.size_bytes == 0)
        status = read_text(cutter, block);
    if (status != STATUS_OK)
        return status;
    block->columns = cutter->columns;
    buffer_append(&block->header, cutter->header.data, cutter->header.size);
    if (block->header.size > 0)
        buffer_reserve(&block->header, ROW_PADDING_BYTES);
    block->ends_file = stream_has_ended(cutter->source.text);
    cutter->is_inside_file = !block->ends_file;
    bool failed = cutter->uncut.failed || cutter->header.failed || block->header.failed;
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

void cutter_cut(struct cutter *cutter, struct block *block)
{
    block->options = cutter->options;
    block->text.size = block->header.size = block->name.size = 0;
    block->columns = (struct columns){0};
    block->starts_file = block->ends_file = !cutter->is_inside_file;
    block->file_number = cutter->n_files += block->starts_file;
    block->n_repeated_lines = cutter->n_repeated_lines;
    cutter->n_repeated_lines = 0;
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
    buffer_free(&cutter->uncut);
}
