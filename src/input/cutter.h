/* cutter.h: cutting one input into blocks. One thread may call at a time. */
#pragma once

#include "input/block.h"
#include "input/source.h"

/* Set the first three fields and zero the rest. */
struct cutter {
    const struct keyfile_options *options;
    size_t block_bytes;
    struct source source;

    uint64_t n_files; /* begun so far: an archive has several */
    bool is_inside_file;
    struct columns columns;
    struct buffer header;
    struct buffer uncut;     /* the start of the next block */
    size_t n_repeated_lines; /* for that block */
    enum { LINE_ENDS_UNKNOWN, LINE_ENDS_FEED, LINE_ENDS_RETURN } line_ends;
    bool is_done; /* after the last block, which is empty, or an error */
};

/* Gives a full block, or as soon as the input pauses, the whole lines or records so far. An error
 * is left in the block. */
void cutter_cut(struct cutter *cutter, struct block *block);
void cutter_free(struct cutter *cutter); /* again is fine */
