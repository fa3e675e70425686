/* card_queue.c: a stream and its patch. */
#include "gpu/device/card_queue.h"

#include <assert.h>

enum status lane_open(struct lane *lane, struct card *card)
{
    *lane = (struct lane){.card = card};
    enum status status = card_status(
        cudaStreamCreateWithFlags(&lane->stream, cudaStreamNonBlocking), "create a stream");
    if (status == STATUS_OK)
        status = pinned_new(card, round_up(sizeof *lane->patch, 2 * MiB), &lane->memory);
    if (status == STATUS_OK)
        lane->patch = (struct patch *)lane->memory.host;
    else
        lane_close(lane);
    return status;
}

void lane_close(struct lane *lane)
{
    if (lane->stream)
        (void)cudaStreamDestroy(lane->stream);
    pinned_free(lane->card, &lane->memory);
    *lane = (struct lane){0};
}

void lane_add_range(struct lane *lane, struct range range)
{
    struct range *last = lane->n_ranges > 0 ? &lane->ranges[lane->n_ranges - 1] : NULL;
    assert(lane->n_ranges < PATCH_MAX_RANGES);
    if (last && last->table == range.table && last->end_byte == range.first_byte)
        last->end_byte = range.end_byte;
    else
        lane->ranges[lane->n_ranges++] = range;
}

enum status lane_send_patch(struct lane *lane)
{
    size_t n_lines = lane->n_lines, n_ranges = lane->n_ranges;
    lane->n_lines = lane->n_ranges = 0;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < n_ranges && status == STATUS_OK; i++) {
        struct range range = lane->ranges[i];
        status = card_prefetch(lane->card, range.table + range.first_byte,
                               range.end_byte - range.first_byte, SIDE_CARD, lane->stream);
    }
    if (status != STATUS_OK || n_lines == 0)
        return status;
    return card_status(kernel_patch(pinned_address(&lane->memory, lane->patch->targets),
                                    pinned_address(&lane->memory, lane->patch->lines), n_lines,
                                    lane->stream),
                       "launch a patch");
}

enum status lane_flush(struct lane *lane)
{
    enum status status = lane_send_patch(lane);
    return status == STATUS_OK ? card_wait(lane->card, lane->stream) : status;
}

void lane_quiesce(struct lane *lane)
{
    lane->n_lines = lane->n_ranges = 0;
    /* An error here means that the context is dead or hung, and then nothing runs. */
    (void)card_wait(lane->card, lane->stream);
}
