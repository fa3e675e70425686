/* block.h: a run of whole lines from one file, and the keys in it. One thread has it at a time. */
#pragma once

#include "input/columns.h"
#include "input/source.h"

struct block {
    /* From the cutter. */
    const struct keyfile_options *options;
    struct buffer text; /* empty, or ends with a line feed */
    struct buffer name; /* a string */
    struct buffer header;
    struct columns columns;
    struct source_state source; /* but for its name */
    uint64_t file_number;       /* within the input, from 1 */
    bool starts_file, ends_file;
    size_t n_repeated_lines;     /* not 0 if it starts with the rest of a record: see format.h */
    struct stream_extent unread; /* the text, if block_parse() is to read it */

    /* From block_parse(). */
    struct key_batch batch;
    struct key_format format;
    size_t n_lines;      /* before the bad or unfinished row, if there is one */
    size_t parsed_bytes; /* likewise */
    size_t n_skipped[N_SKIPS], n_records, n_short_records;
    bool has_marked_key;  /* a comment such as #ff0000 */
    struct buffer sample; /* see survey.h */
    size_t n_samples_wanted;

    enum status status;
    bool is_line_error; /* rather than the whole file's */
    char message[STATUS_MESSAGE_BYTES];

    struct buffer digests, record_ends, lines, answers, scratch;
    struct buffer keys, key_offsets, names;
};

/* Takes the text to start outside quotes. Stops at a bad line, or at a row that the text ends in.
 * Keeps a sample of the keys only if `is_surveyed`. */
void block_parse(struct block *block, struct key_format format, bool is_surveyed);

void block_keep_key(struct block *block, struct bytes key); /* which may lie in its place already */

/* Keeps this thread's status message for the thread that will report it. */
void block_fail(struct block *block, enum status status, bool is_line_error);

/* Then it gives no keys, whereas a bad line leaves those before it. */
static inline bool block_has_failed_whole(const struct block *block)
{
    return block->status != STATUS_OK && !block->is_line_error;
}

void block_free(struct block *block); /* leaves it usable */
