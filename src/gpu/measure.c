/* measure.c: timing kernels on a stream of their own. */
#include "gpu/measure.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bitmap.h"
#include "base/clock.h"
#include "base/random.h"
#include "gpu/jobs/gpu_filter.h"

enum {
    N_TIMINGS = 5,
    KEYS_PER_TIMING = 1 << 27, /* milliseconds of work, beside which a launch costs nothing */
    MAX_TIMING_NS = 20000000,
    PCIE_KEYS = 1 << 25,
};

/* A lookup if `run` has keys, else `n_items` reads of the table. */
struct workload {
    struct lookup_run run;
    void *table;
    uint64_t n_lines, n_items;
};

static enum status time_workload(struct card_queue *queue, const struct workload *work,
                                 uint64_t n_launches, uint64_t *elapsed_ns)
{
    uint64_t start_ns = clock_monotonic_ns();
    cudaError_t error = cudaSuccess;
    for (uint64_t i = 0; i < n_launches && error == cudaSuccess; i++)
        error = work->run.n_keys
                    ? kernel_lookup(&work->run, 1, queue->stream)
                    : kernel_read_lines(work->table, work->n_lines, work->n_items, queue->stream);
    /* card_queue_flush() naps, which would add to the time. */
    cudaError_t outcome = cudaStreamSynchronize(queue->stream);
    *elapsed_ns = max_u64(clock_monotonic_ns() - start_ns, 1);
    return card_status(error == cudaSuccess ? outcome : error, "time a kernel");
}

static enum status measure_workload(struct card_queue *queue, const struct workload *work,
                                    double *items_per_s)
{
    uint64_t times_ns[N_TIMINGS];
    enum status status = time_workload(queue, work, 1, &times_ns[0]);
    uint64_t n_launches =
        min_u64(divide_up(KEYS_PER_TIMING, work->n_items), divide_up(MAX_TIMING_NS, times_ns[0]));
    for (size_t i = 0; i < N_TIMINGS && status == STATUS_OK; i++)
        status = time_workload(queue, work, n_launches, &times_ns[i]);
    if (status != STATUS_OK)
        return status;
    qsort(times_ns, N_TIMINGS, sizeof *times_ns, compare_leading_u64);
    uint64_t median_ns = times_ns[N_TIMINGS / 2];
    *items_per_s = (double)(n_launches * work->n_items) * 1e9 / (double)median_ns;
    return STATUS_OK;
}

static enum status begin(struct gpu *gpu, struct card_queue *queue, uint64_t size_bytes,
                         void **memory)
{
    struct card *card = gpu_card(gpu);
    if (card->faulted)
        return fail_with(STATUS_GPU, "the GPU has failed: %s", card->fault);
    enum status status = card_select(card);
    if (status == STATUS_OK)
        status = card_queue_open(queue, card);
    return status == STATUS_OK ? card_alloc(size_bytes, memory) : status;
}

enum status gpu_measure_pcie(struct gpu *gpu, double *keys_per_s)
{
    /* A filter of one line, which stays in the card's cache. */
    struct layer layer;
    enum status status =
        filter_plan(&(struct filter_spec){.capacity = 1, .error_rate = 0.1}, &layer);
    assert(status == STATUS_OK && layer.size_bytes == LINE_BYTES);
    struct tiny_filter {
        char line[LINE_BYTES];
        struct table_view view;
    } tiny = {0};
    struct card_queue queue = {0};
    struct pinned keys = {0};
    void *memory = NULL;
    status = begin(gpu, &queue, sizeof tiny, &memory);
    tiny.view = sieve_view(&layer, &(struct sieve){0}, memory);
    if (status == STATUS_OK)
        status = card_queue_copy(&queue, memory, &tiny, sizeof tiny);
    if (status == STATUS_OK)
        status = pinned_new(gpu_card(gpu), PCIE_KEYS * sizeof(uint64_t) + PCIE_KEYS / 8, &keys);
    if (status == STATUS_OK) {
        uint64_t seed = 0, *words = (uint64_t *)keys.address;
        for (size_t i = 0; i < PCIE_KEYS; i++)
            ((uint64_t *)keys.host)[i] = random_next(&seed);
        struct workload work = {.run = {.words = words,
                                        .bits = words + PCIE_KEYS,
                                        .views = &((struct tiny_filter *)memory)->view,
                                        .n_keys = PCIE_KEYS,
                                        .n_views = 1},
                                .n_items = PCIE_KEYS};
        status = measure_workload(&queue, &work, keys_per_s);
    }
    pinned_free(gpu_card(gpu), &keys);
    card_free(gpu_card(gpu), memory);
    card_queue_close(&queue);
    return status;
}

enum status gpu_measure_random_reads(struct gpu *gpu, uint64_t size_bytes, double *reads_per_s)
{
    /* As many reads as lines, so that a launch finds little that the last left in the cache. */
    struct workload work = {.n_lines = max_u64(size_bytes / LINE_BYTES, 1)};
    work.n_items = min_u64(max_u64(work.n_lines, 1 << 22), KEYS_PER_TIMING);
    struct card_queue queue = {0};
    enum status status = begin(gpu, &queue, work.n_lines * LINE_BYTES, &work.table);
    if (status == STATUS_OK)
        status = measure_workload(&queue, &work, reads_per_s);
    card_free(gpu_card(gpu), work.table);
    card_queue_close(&queue);
    return status;
}

enum status gpu_measure_kernel(struct gpu_filter *placed, const uint64_t *words, size_t n_keys,
                               enum job_input input, uint8_t *bits, double *keys_per_s)
{
    if (n_keys == 0 || n_keys > UINT32_MAX)
        return fail_with(STATUS_INVALID, "a launch takes from 1 to 2^32 - 1 keys");
    gpu_settle(placed);
    (void)gpu_send_changes(placed);

    struct card_copy *copy = &placed->tenant.copy;
    if (!card_copy_enter(copy))
        return fail_with(STATUS_BUSY, "the filter is not on the GPU");
    struct card_queue queue = {0};
    void *memory = NULL;
    size_t n_words = round_up(n_keys, JOB_ALIGN_KEYS);
    enum status status =
        copy->dirty.any_listed
            ? fail_with(STATUS_BUSY, "the filter is being written")
            : begin(placed->gpu, &queue, n_words * sizeof *words + n_words / 8, &memory);
    if (status == STATUS_OK)
        status = card_queue_copy(&queue, memory, words, n_keys * sizeof *words);
    if (status == STATUS_OK) {
        struct workload work = {.run = {.words = memory,
                                        .bits = (uint64_t *)memory + n_words,
                                        .views = copy->views,
                                        .n_keys = (uint32_t)n_keys,
                                        .n_views = (uint16_t)copy->n_tables,
                                        .input = input},
                                .n_items = n_keys};
        status = measure_workload(&queue, &work, keys_per_s);
        if (status == STATUS_OK)
            status = card_queue_copy(&queue, bits, work.run.bits, bitmap_bytes(n_keys));
    }
    card_copy_leave(copy);
    card_free(copy->card, memory);
    card_queue_close(&queue);
    return status;
}
