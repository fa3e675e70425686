/* block.h: a run of whole lines from one file, and the keys in it. One thread has it at a time. */
#pragma once

#include "input/layout.h"

/* What is read by the rules, but perhaps not as the user expects. */
enum surprise { SURPRISE_SPACES, SURPRISE_RETURN, SURPRISE_MULTILINE, N_SURPRISES };

struct block {
    /* From the cutter. */
    struct buffer text; /* empty, or ends with a line feed */
    const char *file_name;
    struct layout layout;
    bool starts_file, ends_file;
    bool is_unverified;  /* decompressed, with the checksum still to come */
    uint64_t read_bytes; /* of all inputs, up to here */

    /* From block_parse(). */
    struct key_batch batch;
    struct key_format format;
    size_t n_lines;                  /* before the bad or unfinished row, if there is one */
    size_t parsed_bytes;             /* likewise */
    size_t first_lines[N_SURPRISES]; /* where each is first seen, from 1 in the block; or 0 */

    enum status status;
    bool is_line_error; /* rather than the whole file's */
    char message[STATUS_MESSAGE_BYTES];

    struct buffer digests, lines, answers;
    struct row_splitter splitter;
};

/* Takes the text to start outside quotes. Stops at a bad line, or at a row that the text ends in.
 */
void block_parse(struct block *block, const struct keyfile_options *options,
                 struct key_format format);

/* Keeps this thread's status message for the thread that will report it. */
void block_fail(struct block *block, enum status status, bool is_line_error);

void block_free(struct block *block); /* leaves it usable */
