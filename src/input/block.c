/* block.c: from lines to a batch of digests. */
#include "input/block.h"

#include <stdio.h>

#include "base/bitmap.h"
#include "input/format.h"
#include "input/survey.h"

void block_parse(struct block *block, struct key_format format, bool is_surveyed)
{
    const struct keyfile_options *options = block->options;

    block->format = format;
    block->digests.size = block->record_ends.size = block->lines.size = block->sample.size = 0;
    block->n_lines = block->parsed_bytes = block->n_short_records = 0;
    memset(block->n_skipped, 0, sizeof block->n_skipped);
    block->has_marked_key = false;
    block->n_samples_wanted = is_surveyed ? SURVEY_KEYS : 0;
    block->status = STATUS_OK;
    block->keys.size = block->key_offsets.size = 0;
    if (options->wants_keys && buffer_reserve(&block->keys, 1))
        block_keep_key(block, bytes_of("")); /* its end is the first offset */

    bool has_text = block->text.size > 0 && buffer_reserve(&block->text, ROW_PADDING_BYTES);
    enum status status = has_text ? formats[options->file_format]->parse(block) : STATUS_OK;
    if (status != STATUS_OK)
        block_fail(block, status, true);
    size_t n_keys = block->digests.size / sizeof(uint64_t);
    size_t n_records = block->record_ends.size / sizeof(uint32_t);
    if (block->text.failed || block->digests.failed || block->record_ends.failed ||
        block->lines.failed || block->sample.failed || block->scratch.failed ||
        block->keys.failed || block->key_offsets.failed ||
        !buffer_reserve(&block->answers, bitmap_bytes(n_keys) + bitmap_bytes(n_records))) {
        block_fail(block, fail_no_memory(), false);
        n_keys = n_records = 0;
    }
    block->batch = (struct key_batch){
        .n_keys = n_keys,
        .digests = (const uint64_t *)block->digests.data,
        .keys = {KEYS_OFFSETS, n_keys, .data = block->keys.data,
                 .offsets = block->key_offsets.data},
        .answers = (uint8_t *)block->answers.data,
        .text = block->text.data,
        .lines = (const struct line_span *)block->lines.data,
        .file_name = block->name.data,
        .n_records = n_records,
        .record_ends = (const uint32_t *)block->record_ends.data,
        .record_answers = n_records ? (uint8_t *)block->answers.data + bitmap_bytes(n_keys) : NULL,
    };
    if (options->answer && n_keys > 0)
        options->answer(options->context, &block->batch);
}

void block_keep_key(struct block *block, struct bytes key)
{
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
    struct buffer *buffers[] = {&block->text,    &block->name,       &block->header,
                                &block->sample,  &block->digests,    &block->lines,
                                &block->answers, &block->scratch,    &block->record_ends,
                                &block->keys,    &block->key_offsets};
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
