/* block.c: from lines to a batch of digests. */
#include "input/block.h"

#include <stdio.h>

#include "base/bitmap.h"
#include "input/format.h"
#include "input/survey.h"

static enum status read_text(struct block *block)
{
    size_t size = block->unread.size_bytes;
    enum status status = buffer_reserve(&block->text, size + ROW_PADDING_BYTES)
                             ? stream_extent_read(&block->unread, block->text.data, &size)
                             : STATUS_NO_MEMORY;
    if (status == STATUS_OK &&
        (size < block->unread.size_bytes || block->text.data[size - 1] != '\n'))
        status = fail_with(STATUS_DAMAGED, "the file changed while it was read");
    block->text.size = status == STATUS_OK ? size : 0;
    stream_extent_close(&block->unread);
    return status;
}

void block_parse(struct block *block, struct key_format format, bool is_surveyed)
{
    const struct keyfile_options *options = block->options;

    block->format = format;
    block->digests.size = block->record_ends.size = block->lines.size = block->sample.size = 0;
    block->n_lines = block->parsed_bytes = block->n_records = block->n_short_records = 0;
    memset(block->n_skipped, 0, sizeof block->n_skipped);
    block->has_marked_key = false;
    block->n_samples_wanted = is_surveyed ? SURVEY_KEYS : 0;
    block->status = STATUS_OK;
    block->keys.size = block->key_offsets.size = block->names.size = 0;
    if ((options->wants_keys || options->wants_bases) && buffer_reserve(&block->keys, 1))
        block_keep_key(block, bytes_of("")); /* its end is the first offset */

    enum status status = block->unread.size_bytes > 0 ? read_text(block) : STATUS_OK;
    bool has_text = block->text.size > 0 && buffer_reserve(&block->text, ROW_PADDING_BYTES);
    status = has_text ? formats[options->file_format]->parse(block) : status;
    if (status != STATUS_OK)
        block_fail(block, status, has_text);
    size_t n_keys = block->digests.size / sizeof(uint64_t);
    size_t n_records = block->n_records;
    size_t answer_bytes =
        options->wants_bases ? 2 * n_records * sizeof(uint32_t) : bitmap_bytes(n_keys);
    if (block->text.failed || block->digests.failed || block->record_ends.failed ||
        block->lines.failed || block->sample.failed || block->scratch.failed ||
        block->keys.failed || block->key_offsets.failed || block->names.failed ||
        !buffer_reserve(&block->answers, answer_bytes + bitmap_bytes(n_records))) {
        block_fail(block, fail_no_memory(), false);
        n_keys = n_records = 0;
    }
    block->batch = (struct key_batch){
        .n_keys = n_keys,
        .digests = (const uint64_t *)block->digests.data,
        .keys = {KEYS_OFFSETS, options->wants_bases ? n_records : n_keys, .data = block->keys.data,
                 .offsets = block->key_offsets.data},
        .answers = (uint8_t *)block->answers.data,
        .text = block->text.data,
        .lines = (const struct line_span *)block->lines.data,
        .file_name = block->name.data,
        .n_records = n_records,
        .record_ends = (const uint32_t *)block->record_ends.data,
        .record_answers = n_records ? (uint8_t *)block->answers.data + answer_bytes : NULL,
        .counts = (uint32_t *)block->answers.data,
        .names = (const uint64_t *)block->names.data,
    };
    if (options->answer && block->batch.keys.n_keys > 0)
        options->answer(options->context, &block->batch);
}

void block_keep_key(struct block *block, struct bytes key)
{
    if (key.data == block->keys.data + block->keys.size)
        block->keys.size += key.size;
    else
        buffer_append(&block->keys, key.data, key.size);
    uint32_t end = (uint32_t)block->keys.size;
    buffer_append(&block->key_offsets, &end, sizeof end);
}

void block_fail(struct block *block, enum status status, bool is_line_error)
{
    block->status = status;
    block->is_line_error = is_line_error;
    snprintf(block->message, sizeof block->message, "%s", status_message());
}

void block_free(struct block *block)
{
    struct buffer *buffers[] = {&block->text,    &block->name,        &block->header,
                                &block->sample,  &block->digests,     &block->lines,
                                &block->answers, &block->scratch,     &block->record_ends,
                                &block->keys,    &block->key_offsets, &block->names};
    stream_extent_close(&block->unread);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}

uint64_t key_batch_line_number(const struct key_batch *batch, size_t key)
{
    if (batch->n_keys == 0)
        return batch->first_line_number;
    key = min_u64(key, batch->n_keys - 1);
    size_t record = 0;
    while (record < batch->n_records && batch->record_ends[record] <= key)
        record++;
    struct line_span line = batch->lines[batch->n_records ? record : key];
    return batch->first_line_number + line_count((struct bytes){batch->text, line.start});
}
