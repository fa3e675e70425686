/* card_queue.c: a stream and its patch. */
#include "gpu/device/card_queue.h"

#include <assert.h>

#include "base/clock.h"

enum { SPIN_NS = 1000000 };

enum status card_queue_open(struct card_queue *queue, struct card *card)
{
    *queue = (struct card_queue){.card = card};
    enum status status = card_status(
        cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking), "create a stream");
    if (status == STATUS_OK)
        status = pinned_new(card, round_up(sizeof *queue->patch, 2 * MiB), &queue->memory);
    if (status == STATUS_OK)
        queue->patch = (struct patch *)queue->memory.host;
    else
        card_queue_close(queue);
    return status;
}

void card_queue_close(struct card_queue *queue)
{
    if (queue->stream)
        (void)cudaStreamDestroy(queue->stream);
    pinned_free(queue->card, &queue->memory);
    *queue = (struct card_queue){0};
}

void card_queue_add_range(struct card_queue *queue, struct range range)
{
    struct range *last = queue->n_ranges > 0 ? &queue->ranges[queue->n_ranges - 1] : NULL;
    assert(queue->n_ranges < PATCH_MAX_RANGES);
    if (last && last->table == range.table && last->end_byte == range.first_byte)
        last->end_byte = range.end_byte;
    else
        queue->ranges[queue->n_ranges++] = range;
}

enum status card_queue_send_patch(struct card_queue *queue)
{
    size_t n_lines = queue->n_lines, n_ranges = queue->n_ranges;
    queue->n_lines = queue->n_ranges = 0;
    enum status status = STATUS_OK;
    for (size_t i = 0; i < n_ranges && status == STATUS_OK; i++) {
        struct range range = queue->ranges[i];
        status = card_prefetch(queue->card, range.table + range.first_byte,
                               range.end_byte - range.first_byte, SIDE_CARD, queue->stream);
    }
    if (status != STATUS_OK || n_lines == 0)
        return status;
    return card_status(kernel_patch(pinned_address(&queue->memory, queue->patch->targets),
                                    pinned_address(&queue->memory, queue->patch->lines), n_lines,
                                    queue->stream),
                       "launch a patch");
}

enum status card_queue_poll(struct card_queue *queue, uint64_t start_ns, bool *done)
{
    /* Read first, so that a process that was stopped for a while blames no card. */
    uint64_t now_ns = clock_monotonic_ns();
    cudaError_t error = cudaStreamQuery(queue->stream);
    *done = error != cudaErrorNotReady;
    if (*done)
        return card_status(error, "run a kernel");
    if (!queue->card->hung && now_ns - start_ns < queue->card->hang_ns)
        return STATUS_OK;
    queue->card->hung = true;
    return fail_with(STATUS_GPU, "the card has stopped answering");
}

enum status card_queue_flush(struct card_queue *queue)
{
    enum status status = card_queue_send_patch(queue);
    uint64_t start_ns = clock_monotonic_ns();
    for (bool done = false; status == STATUS_OK && !done;) {
        if (clock_monotonic_ns() - start_ns > SPIN_NS)
            card_nap();
        status = card_queue_poll(queue, start_ns, &done);
    }
    return status;
}

enum status card_queue_copy(struct card_queue *queue, void *to, const void *from, size_t size_bytes)
{
    enum status status = card_status(
        cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, queue->stream), "copy memory");
    return status == STATUS_OK ? card_queue_flush(queue) : status;
}

void card_queue_quiesce(struct card_queue *queue)
{
    queue->n_lines = queue->n_ranges = 0;
    /* An error here means that the context is dead or hung, and then nothing runs. */
    (void)card_queue_flush(queue);
}
