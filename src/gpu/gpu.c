/* gpu.c: opening, closing and giving up on a card. */
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "gpu/state.h"

#define DEFAULT_SLAB_POOL_BYTES (64 * MiB)

static void on_managed_freed(void *context)
{
    struct gpu *gpu = context;
    placer_note_room(gpu->placer);
}

static enum gpu_memory choose_memory(const struct card *card, const struct gpu_options *options)
{
    /* A copy, even the one by which a table gets into managed memory, would come out of the pool
     * that the tables are in, and on top of their limit. */
    if (card_has(card, cudaDevAttrIntegrated)) {
        if (options->memory != GPU_MEMORY_PINNED && !options->quiet)
            log_info("%s has no memory apart from the host's: using pinned, which makes no copies",
                     card->name);
        return GPU_MEMORY_PINNED;
    }
    if (options->memory == GPU_MEMORY_MANAGED &&
        !card_has(card, cudaDevAttrConcurrentManagedAccess)) {
        log_warning("%s cannot share managed memory with a running host: using mirror instead",
                    card->name);
        return GPU_MEMORY_MIRROR;
    }
    return options->memory;
}

enum status gpu_open(const struct gpu_options *options, struct gpu **out)
{
    struct gpu *gpu = aligned_alloc(_Alignof(struct gpu), sizeof *gpu);
    if (!gpu)
        return fail_no_memory();
    *gpu = (struct gpu){.options = *options, .failing = ATOMIC_FLAG_INIT};
    managed_init(&gpu->managed, &gpu->card, on_managed_freed, gpu);

    uint64_t pool_bytes = options->slab_pool_bytes;
    enum status status = card_open(&gpu->card, options->device, options->card_bytes);
    if (status == STATUS_OK) {
        gpu->options.memory = choose_memory(&gpu->card, options);
        status = slab_pool_open(&gpu->pool, &gpu->card,
                                pool_bytes ? pool_bytes : DEFAULT_SLAB_POOL_BYTES);
    }
    if (status == STATUS_OK)
        status = launcher_new(gpu);
    if (status == STATUS_OK)
        status = placer_new(gpu);
    if (status == STATUS_OK)
        status = launcher_start(gpu->launcher);
    if (status == STATUS_OK)
        status = placer_start(gpu->placer);
    if (status != STATUS_OK) {
        gpu_close(gpu);
        return STATUS_GPU;
    }
    *out = gpu;
    return STATUS_OK;
}

void gpu_close(struct gpu *gpu)
{
    /* Each thread may wake the other, so both must have ended before either is freed. */
    launcher_stop(gpu->launcher);
    placer_stop(gpu->placer);
    if (gpu->pool.memory.host)
        (void)card_select(&gpu->card);
    launcher_free(gpu->launcher);
    placer_free(gpu->placer);
    slab_pool_close(&gpu->pool, &gpu->card);
    free(gpu);
}

void gpu_stats(struct gpu *gpu, struct gpu_stats *out)
{
    *out = (struct gpu_stats){
        .memory = gpu->options.memory,
        .faulted = gpu->faulted,
        .n_launches = gpu->n_launches,
        .n_patched_lines = gpu->n_patched_lines,
        .card_used_bytes = gpu->card.budget.used_bytes,
        .card_limit_bytes = gpu->card.budget.limit_bytes,
        .pinned_bytes = gpu->card.pinned_bytes,
    };
    snprintf(out->device_name, sizeof out->device_name, "%s", gpu->card.name);
    if (out->faulted)
        snprintf(out->fault, sizeof out->fault, "%s", gpu->fault);
}

void gpu_fail(struct gpu *gpu)
{
    if (atomic_flag_test_and_set(&gpu->failing)) {
        while (!gpu->faulted)
            card_nap();
        return;
    }
    snprintf(gpu->fault, sizeof gpu->fault, "%s", status_message());
    gpu->tables_lost = managed_give_up(&gpu->managed);
    log_error("the GPU failed: %s; %s", gpu->fault,
              gpu->tables_lost ? "its managed tables may be lost" : "the CPU answers from now on");
    gpu->faulted = true;
    launcher_wake(gpu->launcher);
    placer_wake(gpu->placer, true);
}
