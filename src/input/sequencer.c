/* sequencer.c: the part of parsing that cannot be spread over threads. */
#include "input/sequencer.h"

#include <inttypes.h>
#include <stdio.h>

/* Parses the block again if its thread assumed wrongly, and keeps its unfinished last row. */
static void join_to_previous(struct sequencer *sequencer, struct block *block,
                             struct key_format format)
{
    struct buffer *row = &sequencer->unfinished_row;
    bool is_wrong =
        row->size > 0 || (format.hex_bytes != 0 && block->format.hex_bytes != format.hex_bytes);
    if (row->size > 0) {
        buffer_append(row, block->text.data, block->text.size);
        struct buffer joined = *row;
        *row = block->text;
        row->size = 0;
        block->text = joined;
    }
    if (is_wrong)
        block_parse(block, format, !sequencer->survey.is_over);
    if (block->status == STATUS_OK && block->parsed_bytes < block->text.size)
        buffer_append(row, block->text.data + block->parsed_bytes,
                      block->text.size - block->parsed_bytes);
    if (row->failed)
        block_fail(block, fail_no_memory(), false);
}

static void add_to_totals(struct sequencer *sequencer, struct block *block,
                          struct keyfile_totals *totals)
{
    sequencer->line_number -= block->n_repeated_lines;
    block->batch.first_line_number = sequencer->line_number;
    sequencer->line_number += block->n_lines;
    uint64_t n_new_records = block->batch.n_records - (block->n_repeated_lines > 0); /* may be -1 */
    sequencer->n_records += n_new_records;
    totals->n_records += n_new_records;
    totals->n_short_records += block->n_short_records;
    totals->n_bases += block->options->wants_bases ? block->keys.size : 0;

    totals->format = block->format;
    totals->n_keys += block->batch.n_keys;
    for (size_t i = 0; i < N_SKIPS; i++)
        totals->n_skipped[i] +=
            block->n_skipped[i] + (block->starts_file ? block->columns.n_skipped[i] : 0);
    if (block->source.stored_bytes > sequencer->stored_bytes) {
        totals->read_bytes += block->source.stored_bytes - sequencer->stored_bytes;
        sequencer->stored_bytes = block->source.stored_bytes;
    }
}

static void start_file(struct sequencer *sequencer, const struct block *block)
{
    sequencer->line_number = 1 + block->columns.n_header_lines;
    sequencer->n_records = 0;
    sequencer->has_keys = sequencer->has_marked_keys = false;
    sequencer->survey.n_keys = sequencer->survey.sample.size = 0;
    sequencer->survey.is_over = !survey_is_needed(block->options);
}

/* What no single line could show. */
static enum status check_file(struct sequencer *sequencer, const struct block *block)
{
    sequencer->has_keys |= block->batch.keys.n_keys > 0;
    sequencer->has_marked_keys |= block->has_marked_key;
    if (block->ends_file && block->status == STATUS_OK && sequencer->has_marked_keys &&
        !sequencer->has_keys)
        return fail_with(STATUS_INVALID, "every key has a # before it: take that off, as with "
                                         "tr -d '#', or give --comment '#' if they are comments");
    return sequencer->survey.is_over ? STATUS_OK : survey_take(&sequencer->survey, block);
}

void sequencer_take(struct sequencer *sequencer, struct block *block, struct keyfile_totals *totals)
{
    if (block->starts_file)
        start_file(sequencer, block);
    if (!block_has_failed_whole(block))
        join_to_previous(sequencer, block, totals->format);
    enum status status = block_has_failed_whole(block) ? STATUS_OK : check_file(sequencer, block);
    if (status != STATUS_OK)
        block_fail(block, status, false);

    const char *name = block->name.failed ? "an input" : block->name.data;
    sequencer->status = block->status;
    if (!block_has_failed_whole(block))
        add_to_totals(sequencer, block, totals);
    struct short_text record = {""};
    if (block->status != STATUS_OK && block->options->file_format == FORMAT_FASTA &&
        (block->is_line_error || sequencer->n_records > 0))
        snprintf(record.text, sizeof record.text,
                 "record %" PRIu64 "%s: ", sequencer->n_records + 1,
                 block->is_line_error ? "" : " or later");
    if (block_has_failed_whole(block)) {
        status_describe("%s: %s%s", name, record.text, block->message);
    } else {
        /* The checksum comes at the end. */
        bool suspects_damage =
            block->source.is_compressed && !block->ends_file && sequencer->has_keys;
        if (sequencer->status != STATUS_OK)
            status_describe("%s: line %" PRIu64 ": %s%s%s", name, sequencer->line_number,
                            record.text, block->message,
                            suspects_damage ? " (or the compressed data is damaged)" : "");
    }
    if (sequencer->status != STATUS_OK)
        snprintf(sequencer->message, sizeof sequencer->message, "%s", status_message());
}

void sequencer_free(struct sequencer *sequencer)
{
    buffer_free(&sequencer->unfinished_row);
    buffer_free(&sequencer->survey.sample);
    *sequencer = (struct sequencer){0};
}
