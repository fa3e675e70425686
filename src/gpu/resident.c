/* resident.c: the caller's own thread launches the kernel, as a guest of the card copy.
 *
 * An error here may be the caller's, so it is only reported. The launcher finds a dead card. */
#include "gpu/resident.h"

#include "gpu/jobs/gpu_filter.h"

/* A kernel that is given host memory kills the context, and the caller's work with it. */
static enum status find_card(const void *memory, const char *what, int *device)
{
    struct cudaPointerAttributes found;
    enum status status = card_status(cudaPointerGetAttributes(&found, memory), "find the card");
    if (status != STATUS_OK)
        return status;
    if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged)
        return fail_with(STATUS_INVALID, "the %s are not in card memory", what);
    *device = found.device;
    return STATUS_OK;
}

enum status resident_begin(struct resident *lookup)
{
    int other = 0;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    enum status status = find_card(lookup->keys, "keys", &lookup->device);
    if (status == STATUS_OK)
        status = find_card(lookup->present, "answers", &other);
    if (status == STATUS_OK && other != lookup->device)
        status = fail_with(STATUS_INVALID, "the keys and the answers are on different cards");
    if (status == STATUS_OK)
        status = visit_begin(&lookup->visit, lookup->device);
    if (status == STATUS_OK)
        status = card_status(cudaStreamIsCapturing(lookup->stream, &capture), "use the stream");
    if (status == STATUS_OK && capture != cudaStreamCaptureStatusNone)
        return fail_with(STATUS_INVALID, "a lookup cannot be captured in a CUDA graph, whose "
                                         "replays would miss later writes");
    return status;
}

void resident_end(const struct resident *lookup)
{
    visit_end(&lookup->visit);
}

enum status resident_launch(const struct resident *lookup, struct gpu_filter *placed,
                            enum job_input input)
{
    struct card_copy *copy = &placed->tenant.copy;
    if (lookup->device != copy->card->options.device || (uintptr_t)lookup->keys % sizeof(uint64_t))
        return STATUS_BUSY;
    if (!card_copy_enter(copy)) {
        gpu_ask_for_place(placed);
        return STATUS_BUSY;
    }
    struct lookup_run run = {.words = (const void *)lookup->keys,
                             .bytes = lookup->present,
                             .views = copy->views,
                             .n_views = (uint8_t)copy->n_tables,
                             .input = input,
                             .wants_bytes = true};
    enum status status = gpu_answers_alone(placed) ? guests_launch(&copy->guests, copy->card, run,
                                                                   lookup->n_keys, lookup->stream)
                                                   : STATUS_BUSY;
    card_copy_leave(copy);
    return status;
}

enum status resident_await(const struct resident *lookup)
{
    return card_status(cudaStreamSynchronize(lookup->stream), "wait for the stream");
}

enum status resident_copy(const struct resident *lookup, void *to, const void *from,
                          size_t size_bytes)
{
    enum status status = card_status(
        cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, lookup->stream), "copy memory");
    return status == STATUS_OK ? resident_await(lookup) : status;
}
