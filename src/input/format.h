/* format.h: what a format of key files provides, and what all of them share.
 *
 * A new one takes a file format_NAME.c, a row in `formats`, and a word for --format. */
#pragma once

#include "input/doubts.h"
#include "input/survey.h"

struct format {
    /* Optional. `out` starts zeroed, but for the options' trimming. */
    enum status (*find_columns)(const struct keyfile_options *options, const struct file_head *head,
                                struct columns *out);
    enum status (*parse)(struct block *block); /* by format_walk() */

    /* Optional, where most records have several lines. Of whole lines, with ROW_PADDING_BYTES after
     * them, how many bytes lie before the last place where a record seems to end; or 0. */
    size_t (*find_end)(const struct columns *columns, struct bytes text, bool starts_record);
    /* Comes with that. `text` is the start of one long record. If it can be parsed as a piece, this
     * appends what must stand before the rest of the record, so that no key is lost. */
    bool (*start_rest)(struct key_format format, const struct columns *columns, struct bytes text,
                       struct buffer *rest);
};

#define FORMAT_MAX_HEAD_BYTES (16 * MiB)

extern const struct format format_lines, format_csv, format_jsonl, format_hibp, format_fasta;
extern const struct format *const formats[N_FORMATS];

/* Refuses what is not lines of text, by a file's first whole lines. */
enum status format_check_text(struct bytes head);

/* What gives one key or one record, if any: a line, or a row of several. */
struct record {
    struct line line; /* the first; `next` is past the last, or NULL if the text ends too soon */
    size_t n_lines;
    bool has_key, is_cut; /* either in `digest`, or into the block's keys already */
    uint64_t digest;
};

typedef enum status record_reader(struct block *block, struct record *record, void *context);

/* For the steps of a line, so that each format gets a loop of its own with few calls in it. */
#define FORMAT_INLINE __attribute__((always_inline)) static inline

FORMAT_INLINE enum status format_walk(struct block *block, record_reader *read_record,
                                      void *context)
{
    const char *text = block->text.data, *end = text + block->text.size, *at = text;
    bool wants_lines = block->options->wants_lines;
    size_t n_lines = 0;
    enum status status = STATUS_OK;
    while (at < end) {
        struct record record = {.line = line_at(at, end), .n_lines = 1};
        status = read_record(block, &record, context);
        if (status != STATUS_OK || !record.line.next)
            break;
        at = record.line.next;
        n_lines += record.n_lines;
        if (record.has_key)
            buffer_append(&block->digests, &record.digest, sizeof record.digest);
        else if (!record.is_cut)
            continue;
        struct line_span span = {(uint32_t)(record.line.content.data - text),
                                 (uint32_t)(at - text)};
        if (wants_lines)
            buffer_append(&block->lines, &span, sizeof span);
    }
    block->n_lines = n_lines;
    block->parsed_bytes = (size_t)(at - text);
    return status;
}

static inline enum status format_take_key(struct block *block, struct record *record,
                                          struct bytes key)
{
    enum status status = key_digest_text(&block->format, key, &record->digest);
    record->has_key = status == STATUS_OK;
    if (block->options->wants_keys)
        block_keep_key(block, key);
    return status;
}

/* For a key type that has records. Appends the keys of one to the block's, or its bases. */
enum status format_cut(struct block *block, struct bytes value);

static inline enum status format_take_record(struct block *block, struct record *record,
                                             struct bytes value)
{
    enum status status = format_cut(block, value);
    record->is_cut = status == STATUS_OK;
    return status;
}

static inline enum status format_skip(struct block *block, enum skip why)
{
    block->n_skipped[why]++;
    return STATUS_OK;
}

/* Whether the line opens with the marker of --comment. */
static inline bool format_is_comment(const struct keyfile_options *options, struct bytes line)
{
    const char *marker = options->comment;
    return marker && *marker && line_starts_with(line_trim(line), marker);
}

/* Takes the key or record in a cell or a field, which may be empty or have spaces around it. */
FORMAT_INLINE enum status format_take_value(struct block *block, struct record *record,
                                            struct bytes value)
{
    bool is_text = block->format.type == KEY_TEXT;
    enum trimming trimming = is_text ? block->columns.trimming : SPACES_TRIMMED;
    if (value.size > 0 && trimming != SPACES_KEPT && line_may_need_wide_trim(value)) {
        struct bytes trimmed = line_trim_wide(value);
        if (trimming == SPACES_STOP && trimmed.size != value.size && trimmed.size > 0)
            return doubts_fail_spaces(value, "--no-trim");
        value = trimmed;
    }
    if (value.size == 0)
        return format_skip(block, SKIP_EMPTY);
    if (key_format_has_records(block->format))
        return format_take_record(block, record, value);
    if (is_text && !block->options->type_is_given && doubts_is_whole_float(value))
        return doubts_fail_float(block->options, value);
    survey_sample(block, value);
    return format_take_key(block, record, value);
}
