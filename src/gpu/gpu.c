/* gpu.c: the module's parts, put together. Each is opened after those that it calls. */
#include "gpu/gpu.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/jobs/gpu_filter.h"
#include "gpu/jobs/launcher.h"

struct gpu {
    struct card card;
    struct placer *placer;
    struct launcher *launcher;
    struct slab_pool pool;
};

static void close_parts(struct gpu *gpu)
{
    launcher_close(gpu->launcher);
    placer_close(gpu->placer);
    slab_pool_close(&gpu->pool, &gpu->card);
    free(gpu);
}

enum status gpu_open(const struct gpu_options *options, struct gpu **out)
{
    struct gpu *gpu = aligned_alloc(_Alignof(struct gpu), sizeof *gpu);
    if (!gpu)
        return fail_no_memory();
    *gpu = (struct gpu){0};
    struct visit visit = {0};
    enum status status = card_open(&gpu->card, options, &visit);
    if (status == STATUS_OK)
        status = slab_pool_open(&gpu->pool, &gpu->card);
    if (status == STATUS_OK)
        status = placer_open(&gpu->card, &gpu->placer);
    if (status == STATUS_OK)
        status = launcher_open(&gpu->card, &gpu->pool, gpu->placer, &gpu->launcher);
    if (status == STATUS_OK)
        *out = gpu;
    else
        close_parts(gpu);
    visit_end(&visit);
    return status == STATUS_OK ? STATUS_OK : STATUS_GPU;
}

void gpu_close(struct gpu *gpu)
{
    struct visit visit;
    (void)visit_begin(&visit, gpu->card.options.device);
    close_parts(gpu);
    visit_end(&visit);
}

void gpu_stats(struct gpu *gpu, struct gpu_stats *out)
{
    *out = (struct gpu_stats){
        .memory = gpu->card.options.memory,
        .faulted = gpu->card.faulted,
        .n_launches = gpu->card.n_launches,
        .n_patched_lines = gpu->card.n_patched_lines,
        .card_used_bytes = gpu->card.budget.used_bytes,
        .card_limit_bytes = gpu->card.budget.limit_bytes,
        .pinned_bytes = gpu->card.pinned_bytes,
    };
    snprintf(out->device_name, sizeof out->device_name, "%s", gpu->card.name);
    if (out->faulted)
        snprintf(out->fault, sizeof out->fault, "%s", gpu->card.fault);
}

struct card *gpu_card(struct gpu *gpu)
{
    return &gpu->card;
}

/* ---- Filters ---- */

enum status gpu_attach(struct gpu *gpu, struct filter *filter, struct rwlock *lock,
                       struct gpu_filter **out)
{
    struct gpu_filter *placed = malloc(sizeof *placed);
    if (!placed)
        return fail_no_memory();
    *placed = (struct gpu_filter){
        .tenant.copy = {.filter = filter,
                        .lock = lock,
                        .card = &gpu->card,
                        .guests.mutex = PTHREAD_MUTEX_INITIALIZER},
        .gpu = gpu,
        .noting = PTHREAD_MUTEX_INITIALIZER,
    };
    if (tenant_note_layers(&placed->tenant))
        placer_enlist(gpu->placer, &placed->tenant);
    *out = placed;
    return STATUS_OK;
}

void gpu_note_effects(struct gpu_filter *placed, struct bytes effects)
{
    pthread_mutex_lock(&placed->noting);
    if (tenant_note_layers(&placed->tenant))
        placer_enlist(placed->gpu->placer, &placed->tenant);
    if (tenant_note_effects(&placed->tenant, effects))
        placer_wake(placed->gpu->placer);
    pthread_mutex_unlock(&placed->noting);
}

void gpu_ask_for_place(struct gpu_filter *placed)
{
    if (!placed->tenant.listed) {
        placed->tenant.reshaped = true;
        placer_enlist(placed->gpu->placer, &placed->tenant);
    } else if (tenant_note_miss(&placed->tenant)) {
        placer_wake(placed->gpu->placer);
    }
}

void gpu_settle(struct gpu_filter *placed)
{
    placer_settle(placed->gpu->placer, &placed->tenant);
}

void gpu_detach(struct gpu_filter *placed)
{
    placer_delist(placed->gpu->placer, &placed->tenant);
    pthread_mutex_destroy(&placed->noting);
    free(placed);
}

enum gpu_placement gpu_placement(const struct gpu_filter *placed)
{
    const struct card *card = &placed->gpu->card;
    /* With tables lost, lookups must keep coming here, to be failed. */
    return card->faulted && !card->tables_lost ? PLACEMENT_CPU : placed->tenant.placement;
}

uint64_t gpu_card_bytes(const struct gpu_filter *placed)
{
    return placed->tenant.card_bytes;
}

bool gpu_write_may_stall(const struct gpu_filter *placed)
{
    return placed->tenant.copy.has_moved;
}

bool gpu_read_may_stall(const struct gpu_filter *placed)
{
    return placed->tenant.copy.moving;
}

/* ---- Lookups ---- */

struct gpu_slab *gpu_slab_take(struct gpu *gpu)
{
    return slab_pool_take(&gpu->pool);
}

void gpu_slab_give(struct gpu *gpu, struct gpu_slab *slab)
{
    slab_pool_give(&gpu->pool, slab);
}

bool gpu_clues_hold(const struct gpu_job *job)
{
    return job->lists && job->n_writes == job->placed->tenant.copy.n_writes;
}

void gpu_submit(struct gpu *gpu, struct gpu_slab *slab)
{
    launcher_submit(gpu->launcher, slab);
}

static void post_done(struct gpu_slab *slab)
{
    sem_post(slab->owner);
}

void gpu_submit_and_wait(struct gpu *gpu, struct gpu_slab *slab)
{
    sem_t done;
    sem_init(&done, 0, 0);
    slab->on_done = post_done;
    slab->owner = &done;
    gpu_submit(gpu, slab);
    while (sem_wait(&done) != 0)
        continue; /* a signal came */
    sem_destroy(&done);
    slab->owner = NULL;
}

/* The launcher sends them ahead of any lookup. */
bool gpu_send_changes(struct gpu_filter *placed)
{
    struct gpu_slab *slab = gpu_slab_take(placed->gpu);
    if (!slab)
        return false;
    slab->jobs[0] = (struct gpu_job){.placed = placed, .n_keys = 1};
    slab->n_jobs = 1;
    gpu_submit_and_wait(placed->gpu, slab);
    bool were_sent = slab->jobs[0].outcome == JOB_ANSWERED;
    gpu_slab_give(placed->gpu, slab);
    return were_sent;
}

/* A sieve's answers need the host's, and so do those that a write to a shared table overlapped. */
bool gpu_answers_alone(struct gpu_filter *placed)
{
    struct card_copy *copy = &placed->tenant.copy;
    if (!card_copy_enter(copy))
        return false;
    bool is_ready =
        !copy->sieved && !copy->in_place &&
        (!copy->dirty.any_listed || (!guests_are_there(&copy->guests) && gpu_send_changes(placed)));
    card_copy_leave(copy);
    return is_ready;
}
