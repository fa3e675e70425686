/* sequencer.h: one input's parsed blocks, taken in order.
 *
 * The thread that parsed a block could not know whether it starts inside a quoted cell, nor the
 * length of earlier hex keys, so it assumed the usual. Here both are known. */
#pragma once

#include "input/survey.h"

/* All zeros is ready for an input. */
struct sequencer {
    uint64_t line_number; /* of the first line not yet taken */
    uint64_t n_records;   /* of the file at hand */
    uint64_t stored_bytes;
    bool has_keys, has_marked_keys; /* in the file at hand */
    struct buffer unfinished_row;
    struct survey survey;
    enum status status;
    char message[STATUS_MESSAGE_BYTES];
};

/* Finishes the block's batch and adds it to `totals`. A failure is left in the sequencer, and the
 * batch then holds the keys before it. */
void sequencer_take(struct sequencer *sequencer, struct block *block,
                    struct keyfile_totals *totals);

void sequencer_free(struct sequencer *sequencer); /* leaves it ready for another input */
