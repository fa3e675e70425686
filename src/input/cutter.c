/* cutter.c: the part of reading that cannot be spread over threads. */
#include "input/cutter.h"

#include "base/text.h"

/* Keeps offsets within a block under 2^32. */
#define MAX_LINE_BYTES GiB
#define MAX_HEAD_BYTES (16 * MiB)

/* Returns the last line end among the newest bytes of `text`, or NULL. A file that starts with
 * lines that end in a carriage return, as Macs write, has those turned into line feeds. */
static const char *find_last_line_end(struct cutter *cutter, struct buffer *text, size_t new_bytes)
{
    char *end = text->data + text->size, *start = end - new_bytes;
    if (cutter->line_ends == LINE_ENDS_UNKNOWN) {
        bool has_feed = memchr(start, '\n', new_bytes);
        if (!has_feed && text->size < cutter->block_bytes && !stream_has_ended(cutter->stream))
            return NULL;
        start = text->data;
        bool has_returns = has_feed ? line_hides_lines(line_at(start, end).content)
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
    struct stream *stream = cutter->stream;
    size_t full_bytes = *whole_bytes + max_u64(*whole_bytes, cutter->block_bytes);
    bool has_line = false;
    while (!stream_has_ended(stream) && !(has_line && text->size >= full_bytes)) {
        if (text->size - *whole_bytes > MAX_LINE_BYTES)
            return fail_with(STATUS_INVALID, "a line is longer than the limit of %s",
                             text_size(MAX_LINE_BYTES).text);
        size_t room_bytes = text->size < full_bytes ? full_bytes - text->size : cutter->block_bytes;
        if (!buffer_reserve(text, room_bytes))
            return STATUS_NO_MEMORY;
        size_t size;
        enum status status =
            stream_read(stream, !has_line, text->data + text->size, room_bytes, &size);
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

/* Opens the next file and reads past its header. */
static enum status start_file(struct cutter *cutter, const char *path, struct buffer *text,
                              size_t *whole_bytes)
{
    cutter->line_ends = LINE_ENDS_UNKNOWN;
    enum status status = stream_open(path, cutter->stop_fd, &cutter->stream);
    for (bool is_found = false; status == STATUS_OK && !is_found;) {
        status = read_lines(cutter, text, whole_bytes);
        struct bytes head = {text->data, *whole_bytes};
        bool is_all = stream_has_ended(cutter->stream) || head.size > MAX_HEAD_BYTES;
        if (status == STATUS_OK && head.size > 0)
            status = layout_check_text(head);
        if (status == STATUS_OK)
            status = layout_find(cutter->options, head, is_all, &cutter->layout, &is_found);
    }
    if (status == STATUS_OK && cutter->layout.header_bytes > 0) {
        buffer_drop_front(text, cutter->layout.header_bytes);
        *whole_bytes -= cutter->layout.header_bytes;
    }
    return status;
}

static enum status cut(struct cutter *cutter, const char *path, struct block *block)
{
    struct buffer *text = &block->text, *partial = &cutter->partial_line;
    size_t whole_bytes = 0;
    buffer_append(text, partial->data, partial->size);
    enum status status = block->starts_file ? start_file(cutter, path, text, &whole_bytes)
                                            : read_lines(cutter, text, &whole_bytes);
    if (status != STATUS_OK)
        return status;
    partial->size = 0;
    if (text->size > whole_bytes)
        buffer_append(partial, text->data + whole_bytes, text->size - whole_bytes);
    text->size = whole_bytes;
    block->layout = cutter->layout;
    block->read_bytes = cutter->earlier_files_bytes + stream_stored_bytes(cutter->stream);
    block->ends_file = stream_has_ended(cutter->stream);
    block->is_unverified = stream_is_compressed(cutter->stream) && !block->ends_file;
    return partial->failed ? STATUS_NO_MEMORY : STATUS_OK;
}

const char *cutter_file_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "(standard input)" : path;
}

void cutter_cut(struct cutter *cutter, struct block *block)
{
    const char *path = cutter->options->paths[cutter->path_index];
    block->file_name = cutter_file_name(path);
    block->starts_file = !cutter->stream;
    block->text.size = 0;
    block->status = STATUS_OK;
    enum status status = cut(cutter, path, block);
    if (status != STATUS_OK) {
        block_fail(block, status, false);
        cutter->is_done = true;
    } else if (block->ends_file) {
        cutter->earlier_files_bytes = block->read_bytes;
        stream_close(cutter->stream);
        cutter->stream = NULL;
        cutter->is_done = ++cutter->path_index == cutter->options->n_paths;
    }
}

void cutter_free(struct cutter *cutter)
{
    stream_close(cutter->stream);
    buffer_free(&cutter->partial_line);
}
