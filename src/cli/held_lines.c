/* held_lines.c: in the file, each batch that has something to print is
 *
 *   struct batch_head | spans | answers | file name | header | text
 *
 * Of a line that is not kept, the text has only the line feed, which keeps the numbering. */
#include "cli/held_lines.h"

#include "base/bitmap.h"
#include "cli/filter_files.h"

struct batch_head {
    uint64_t first_line_number, n_keys, name_bytes, header_bytes, body_bytes;
};

void held_lines_free(struct held_lines *held)
{
    disk_close(&held->file);
    buffer_free(&held->bodies[0]);
    buffer_free(&held->bodies[1]);
}

static void gather(const struct key_batch *batch, struct buffer *spans, struct buffer *text)
{
    const char *at = batch->text;
    for (size_t i = 0; i < batch->n_keys; i++) {
        if (!bitmap_get(batch->answers, i))
            continue;
        const char *line = batch->text + batch->lines[i].start;
        uint32_t line_bytes = batch->lines[i].end - batch->lines[i].start;
        for (; at < line && (at = memchr(at, '\n', (size_t)(line - at))); at++)
            buffer_append(text, "\n", 1);
        struct line_span span = {(uint32_t)text->size, (uint32_t)text->size + line_bytes};
        buffer_append(spans, &span, sizeof span);
        buffer_append(text, line, line_bytes);
        at = line + line_bytes;
    }
}

enum status held_lines_put(struct held_lines *held, const struct key_batch *batch)
{
    struct batch_head head = {.first_line_number = batch->first_line_number,
                              .n_keys = bitmap_count(batch->answers, 0, batch->n_keys),
                              .name_bytes = strlen(batch->file_name) + 1,
                              .header_bytes = batch->header.size};
    if (head.n_keys == 0 && head.header_bytes == 0)
        return STATUS_OK;
    struct buffer *front = &held->bodies[0], *text = &held->bodies[1];
    front->size = text->size = 0;
    gather(batch, front, text);
    for (size_t i = 0; i < bitmap_bytes(head.n_keys); i++)
        buffer_append(front, "\xff", 1);
    buffer_append(front, batch->file_name, head.name_bytes);
    buffer_append(front, batch->header.data, head.header_bytes);
    if (front->failed || text->failed)
        return STATUS_NO_MEMORY;

    head.body_bytes = front->size + text->size;
    enum status status = filter_files_append(&held->file, &head, sizeof head);
    if (status == STATUS_OK)
        status = filter_files_append(&held->file, front->data, front->size);
    return status == STATUS_OK ? filter_files_append(&held->file, text->data, text->size) : status;
}

enum status held_lines_next(struct held_lines *held, const struct key_batch **out)
{
    *out = NULL;
    if (held->read_bytes == held->file.size_bytes)
        return STATUS_OK;
    struct buffer *body = &held->bodies[held->n_given % 2];
    struct key_batch *batch = &held->batches[held->n_given++ % 2];
    struct batch_head head;
    body->size = 0;
    enum status status = disk_read(&held->file, held->read_bytes, &head, sizeof head);
    if (status == STATUS_OK && !buffer_reserve(body, head.body_bytes))
        status = STATUS_NO_MEMORY;
    if (status == STATUS_OK)
        status =
            disk_read(&held->file, held->read_bytes + sizeof head, body->data, head.body_bytes);
    if (status != STATUS_OK)
        return status;
    held->read_bytes += sizeof head + head.body_bytes;

    char *answers = body->data + head.n_keys * sizeof(struct line_span);
    const char *name = answers + bitmap_bytes(head.n_keys), *header = name + head.name_bytes;
    *batch = (struct key_batch){.n_keys = head.n_keys,
                                .answers = (uint8_t *)answers,
                                .text = header + head.header_bytes,
                                .lines = (const void *)body->data,
                                .file_name = name,
                                .first_line_number = head.first_line_number,
                                .header = {header, head.header_bytes}};
    *out = batch;
    return STATUS_OK;
}
