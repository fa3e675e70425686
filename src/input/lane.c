/* lane.c: the part of parsing that cannot be spread over threads. */
#include "input/lane.h"

#include <inttypes.h>
#include <stdio.h>

/* Parses the block again if its thread assumed wrongly, and keeps its unfinished last row. */
static void join_to_previous(struct lane *lane, struct block *block, struct key_format format)
{
    struct buffer *row = &lane->unfinished_row;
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
        block_parse(block, format, !lane->survey.is_over);
    if (block->status == STATUS_OK && block->parsed_bytes < block->text.size)
        buffer_append(row, block->text.data + block->parsed_bytes,
                      block->text.size - block->parsed_bytes);
    if (row->failed)
        block_fail(block, fail_no_memory(), false);
}

static void add_to_totals(struct lane *lane, struct block *block, struct keyfile_totals *totals)
{
    block->batch.first_line_number = lane->line_number;
    lane->line_number += block->n_lines;

    totals->format = block->format;
    totals->n_keys += block->batch.n_keys;
    for (size_t i = 0; i < N_SKIPS; i++)
        totals->n_skipped[i] +=
            block->n_skipped[i] + (block->starts_file ? block->layout.n_skipped[i] : 0);
    if (block->source.stored_bytes > lane->stored_bytes) {
        totals->read_bytes += block->source.stored_bytes - lane->stored_bytes;
        lane->stored_bytes = block->source.stored_bytes;
    }
}

static void start_file(struct lane *lane, const struct block *block)
{
    lane->line_number = 1 + block->layout.n_header_lines;
    lane->has_keys = lane->has_marked_keys = false;
    lane->survey.n_keys = lane->survey.sample.size = 0;
    lane->survey.is_over = !survey_is_needed(block->options);
}

/* What no single line could show. */
static enum status check_file(struct lane *lane, const struct block *block)
{
    lane->has_keys |= block->batch.n_keys > 0;
    lane->has_marked_keys |= block->has_marked_key;
    if (block->ends_file && block->status == STATUS_OK && lane->has_marked_keys && !lane->has_keys)
        return fail_with(STATUS_INVALID, "every key has a # before it: take that off, as with "
                                         "tr -d '#', or give --comment '#' if they are comments");
    return lane->survey.is_over ? STATUS_OK : survey_take(&lane->survey, block);
}

void lane_take(struct lane *lane, struct block *block, struct keyfile_totals *totals)
{
    if (block->starts_file)
        start_file(lane, block);
    if (!block_has_failed_whole(block))
        join_to_previous(lane, block, totals->format);
    enum status status = block_has_failed_whole(block) ? STATUS_OK : check_file(lane, block);
    if (status != STATUS_OK)
        block_fail(block, status, false);

    const char *name = block->name.failed ? "an input" : block->name.data;
    lane->status = block->status;
    if (block_has_failed_whole(block)) {
        status_describe("%s: %s", name, block->message);
    } else {
        add_to_totals(lane, block, totals);
        /* The checksum comes at the end. */
        bool suspects_damage = block->source.is_compressed && !block->ends_file && lane->has_keys;
        if (lane->status != STATUS_OK)
            status_describe("%s: line %" PRIu64 ": %s%s", name, lane->line_number, block->message,
                            suspects_damage ? " (or the compressed data is damaged)" : "");
    }
    if (lane->status != STATUS_OK)
        snprintf(lane->message, sizeof lane->message, "%s", status_message());
}

void lane_free(struct lane *lane)
{
    buffer_free(&lane->unfinished_row);
    buffer_free(&lane->survey.sample);
    *lane = (struct lane){0};
}
