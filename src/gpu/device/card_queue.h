/* card_queue.h: a stream, and a patch on its way down that stream: lines for copies, and ranges of
 * managed tables to prefetch. One thread at a time. */
#pragma once

#include "gpu/device/card.h"

enum {
    PATCH_MAX_LINES = 28672, /* with their targets, one huge page */
    PATCH_MAX_RANGES = 256,
};

struct patch {
    char lines[PATCH_MAX_LINES][LINE_BYTES];
    void *targets[PATCH_MAX_LINES];
};

struct lane {
    struct card *card;
    cudaStream_t stream;
    struct pinned memory;
    struct patch *patch; /* in `memory`, where the card reads it: leave it alone until it has */
    size_t n_lines, n_ranges; /* not yet sent */
    struct range {
        char *table;
        uint64_t first_byte, end_byte;
    } ranges[PATCH_MAX_RANGES];
};

static inline bool lane_has_patch(const struct lane *lane)
{
    return lane->n_lines + lane->n_ranges > 0;
}

enum status lane_open(struct lane *lane, struct card *card);
void lane_close(struct lane *lane); /* all zeros is fine */

void lane_add_range(struct lane *lane, struct range range); /* there must be room */
enum status lane_send_patch(struct lane *lane); /* only enqueues; an empty patch is fine */
enum status lane_flush(struct lane *lane);      /* sends the patch and waits for the stream */

/* After an error: waits, for as long as the card may still use memory that work here named. */
void lane_quiesce(struct lane *lane);
