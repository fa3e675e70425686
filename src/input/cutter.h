/* cutter.h: cutting the inputs, one after another, into blocks. One thread may call at a time. */
#pragma once

#include "input/block.h"
#include "input/stream.h"

/* Set the first three fields and zero the rest. */
struct cutter {
    const struct keyfile_options *options; /* with at least one path */
    size_t block_bytes;
    int stop_fd; /* see stream_open() */

    size_t path_index;
    struct stream *stream;
    struct layout layout;
    enum { LINE_ENDS_UNKNOWN, LINE_ENDS_FEED, LINE_ENDS_RETURN } line_ends;
    struct buffer partial_line;
    uint64_t earlier_files_bytes;
    bool is_done; /* after the last block, or an error */
};

const char *cutter_file_name(const char *path); /* for messages */

/* Gives a full block, or as soon as the input pauses, the whole lines so far. An error is left in
 * the block. */
void cutter_cut(struct cutter *cutter, struct block *block);
void cutter_free(struct cutter *cutter);
