/* held_lines.h: headers and new lines that wait in a temporary file until they may be printed. */
#pragma once

#include "base/buffer.h"
#include "input/keyfile.h"
#include "store/disk.h"

/* Open `file` with filter_files_open_scratch(), and zero the rest. */
struct held_lines {
    struct disk_file file;
    uint64_t read_bytes, n_given;
    struct buffer bodies[2];
    struct key_batch batches[2];
};

void held_lines_free(struct held_lines *held);

/* Keeps the header, and the lines whose answer is set. */
enum status held_lines_put(struct held_lines *held, const struct key_batch *batch);

/* After the last put, gives them back in order, with their line numbers and without digests. *out
 * is NULL at the end, and stays valid through one more call. */
enum status held_lines_next(struct held_lines *held, const struct key_batch **out);
