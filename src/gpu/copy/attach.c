/* attach.c: a filter's life as its owner sees it. The placer's thread does the heavy work. */
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/state.h"

/* Layers are only ever added at the end, so any change shows in their count or in the newest. */
static void note_layers(struct gpu_filter *placed)
{
    const struct filter *filter = placed->copy.filter;
    size_t n_layers = filter_n_layers(filter);
    uint64_t newest_serial = filter_layer(filter, n_layers - 1)->serial;
    if (n_layers == placed->n_layers && newest_serial == placed->newest_serial)
        return;
    placed->n_layers = n_layers;
    placed->newest_serial = newest_serial;
    placed->copy.live = false;

    uint64_t size_bytes = 0;
    for (size_t i = 0; i < n_layers; i++)
        size_bytes += filter_layer(filter, i)->size_bytes;
    placed->size_bytes = size_bytes;
    if (placed->listed || size_bytes >= placed->gpu->options.min_filter_bytes) {
        placed->reshaped = true;
        placer_enlist(placed->gpu->placer, placed);
    }
}

enum status gpu_attach(struct gpu *gpu, struct filter *filter, struct rwlock *lock,
                       struct gpu_filter **out)
{
    struct gpu_filter *placed = malloc(sizeof *placed);
    if (!placed)
        return fail_no_memory();
    *placed = (struct gpu_filter){
        .gpu = gpu,
        .copy = {.filter = filter,
                 .lock = lock,
                 .card = &gpu->card,
                 .managed = &gpu->managed,
                 .memory = gpu->options.memory},
        .noting = PTHREAD_MUTEX_INITIALIZER,
    };
    note_layers(placed);
    *out = placed;
    return STATUS_OK;
}

void gpu_note_effects(struct gpu_filter *placed, struct bytes effects)
{
    struct card_copy *copy = &placed->copy;
    pthread_mutex_lock(&placed->noting);
    note_layers(placed);
    card_copy_mark(copy, effects);
    if (copy->n_tables > 0 && !copy->live) {
        placed->written_ns = clock_monotonic_ns();
        if (!atomic_exchange(&placed->behind, true))
            placer_wake(placed->gpu->placer, false);
    }
    pthread_mutex_unlock(&placed->noting);
}

void gpu_settle(struct gpu_filter *placed)
{
    if (!placed->listed)
        return;
    placed->wanted = true;
    placer_await_round(placed->gpu->placer);
}

void gpu_detach(struct gpu_filter *placed)
{
    if (placed->listed)
        placer_delist(placed->gpu->placer, placed);
    pthread_mutex_destroy(&placed->noting);
    free(placed);
}

enum gpu_placement gpu_placement(const struct gpu_filter *placed)
{
    const struct gpu *gpu = placed->gpu;
    /* With tables lost, lookups must keep coming here, to be failed. */
    return gpu->faulted && !gpu->tables_lost ? PLACEMENT_CPU : placed->placement;
}

uint64_t gpu_card_bytes(const struct gpu_filter *placed)
{
    return placed->card_bytes;
}

bool gpu_write_may_stall(const struct gpu_filter *placed)
{
    return placed->copy.has_moved;
}

bool gpu_read_may_stall(const struct gpu_filter *placed)
{
    return placed->copy.moving;
}
