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

struct card_queue {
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

static inline bool card_queue_has_patch(const struct card_queue *queue)
{
    return queue->n_lines + queue->n_ranges > 0;
}

enum status card_queue_open(struct card_queue *queue, struct card *card);
void card_queue_close(struct card_queue *queue); /* all zeros is fine */

void card_queue_add_range(struct card_queue *queue, struct range range); /* there must be room */
enum status card_queue_send_patch(struct card_queue *queue); /* only enqueues; it may be empty */

/* Whether the work that began at `start_ns` is over. It fails if that work hangs. */
enum status card_queue_poll(struct card_queue *queue, uint64_t start_ns, bool *done);

/* These send the patch and wait for the stream. A copy takes any kind of memory. */
enum status card_queue_flush(struct card_queue *queue);
enum status card_queue_copy(struct card_queue *queue, void *to, const void *from,
                            size_t size_bytes);

/* After an error: waits, for as long as the card may still use memory that work here named. */
void card_queue_quiesce(struct card_queue *queue);
