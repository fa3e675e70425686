/* placer.c: the thread that shares out the card's memory and brings copies to life.
 *
 * It works in rounds: survey the filters that changed, plan, free what must go, then allocate,
 * upload and verify. The CPU answers for a filter while it is being worked on. The mutex is never
 * held while waiting for a filter's lock, and neither is held while waiting for the card. */
#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "gpu/state.h"

enum {
    /* Catching up slows writers, so with no lookups it waits until they have paused this long. */
    QUIET_NS = 50000000,
    /* A copy that writers keep ahead of must leave time for the others. */
    MAX_UPLOADS_PER_ROUND = 4,
    /* A prefetch makes the next write to each page fault. One that writes overtook is not tried
     * again for this many times as long as it took, unless they pause. */
    REST_FACTOR = 15,
    /* Nothing tells when another program, or the driver, has managed memory to give again. */
    FIRST_RETRY_MS = 250,
    LAST_RETRY_MS = 64000,
};

struct placer {
    struct gpu *gpu;
    pthread_t thread;
    bool started;
    struct card_queue queue;
    bool refused;                    /* a grant proved too large in this round */
    bool awaits_quiet;               /* some filter is behind and still being written */
    uint64_t retry_ns, retry_gap_ms; /* 0 unless some filter lacks managed memory */
    bool retrying;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t woken, progressed;
    struct card_claim *claims;
    const struct gpu_filter *working_on; /* stays in the list until the work is done */
    uint64_t n_rounds_begun, n_rounds_done;
    bool has_work, replan, room_freed, stopping;
};

static bool is_pinned(const struct gpu *gpu)
{
    return gpu->options.memory == GPU_MEMORY_PINNED;
}

/* ---- The steps of a round, each on one filter and without the mutex ---- */

/* With the filter's lock. */
static void stake_claim(struct gpu_filter *placed)
{
    struct layer layers[FILTER_MAX_LAYERS];
    plan_claim(&placed->claim, layers, card_copy_copied_layers(&placed->copy, layers));
}

static void survey(struct placer *placer, struct gpu_filter *placed)
{
    (void)placer;
    rwlock_read(placed->copy.lock);
    placed->reshaped = false;
    stake_claim(placed);
    rwlock_end_read(placed->copy.lock);
    placed->needs_reshaping = true;
}

static void show_placement(struct gpu_filter *placed)
{
    const struct card_copy *copy = &placed->copy;
    enum gpu_placement placement = copy->n_tables > 0 ? PLACEMENT_MIRROR : PLACEMENT_CPU;
    uint64_t card_bytes = 0;
    for (size_t i = 0; i < copy->n_tables; i++) {
        const struct card_table *table = &copy->tables[i];
        if (table->home != HOME_COPY)
            placement = table->home == HOME_PINNED ? PLACEMENT_PINNED : PLACEMENT_MANAGED;
        card_bytes += table->sieve.size_bytes;
    }
    placed->card_bytes = card_bytes;
    placed->placement = copy->sieved ? PLACEMENT_SIEVE : placement;
}

/* Want of memory only lowers what the filter may be granted. Anything else is the card's fault. */
static void handle_failure(struct placer *placer, struct gpu_filter *placed, enum status status)
{
    struct card_claim *claim = &placed->claim;
    if (status == STATUS_NO_MEMORY)
        log_info("a filter could not be placed as planned: %s", status_message());
    else
        gpu_fail(placer->gpu);
    card_queue_quiesce(&placer->queue);
    claim->refused_bytes = claim->needs_bytes[claim->granted];
    claim->held = LEVEL_NONE;
    (void)card_copy_reshape(&placed->copy, LEVEL_NONE);
    if (!placer->gpu->faulted || !placer->gpu->tables_lost)
        show_placement(placed);
    placer->refused = true;
}

static void announce(const struct gpu_filter *placed)
{
    const struct card_claim *claim = &placed->claim;
    const struct gpu *gpu = placed->gpu;
    struct short_text whole = text_size(placed->size_bytes);
    if (gpu->options.quiet || gpu->faulted || is_pinned(gpu) || claim->granted == LEVEL_WHOLE)
        return;
    if (claim->granted == LEVEL_NONE)
        log_info("a filter of %s does not fit the GPU, even as a sieve: the CPU serves it",
                 whole.text);
    else
        log_info("a filter of %s does not fit the GPU: it gets a sieve of %s", whole.text,
                 text_size(claim->needs_bytes[claim->granted]).text);
}

static void apply_grant(struct placer *placer, struct gpu_filter *placed)
{
    struct card_claim *claim = &placed->claim;
    bool moves = claim->granted != claim->held;
    if (moves || !placed->announced)
        announce(placed);
    placed->announced = true;
    placed->needs_reshaping = false;
    if (moves && !(placer->gpu->faulted && placer->gpu->tables_lost)) {
        placed->placement = PLACEMENT_CPU;
        placed->card_bytes = 0;
    }
    claim->held = claim->granted;
    enum status status = card_copy_reshape(&placed->copy, claim->granted);
    if (status != STATUS_OK)
        handle_failure(placer, placed, status);
}

/* A write since the list was sent puts this off, and the filter is a mirror meanwhile. */
static bool try_moving(struct gpu_filter *placed)
{
    struct card_copy *copy = &placed->copy;
    if (!card_copy_can_move(copy))
        return false;
    rwlock_write(copy->lock);
    bool moves = card_copy_begin_move(copy);
    if (moves)
        stake_claim(placed);
    rwlock_end_write(copy->lock);
    if (moves && copy->fell_back && placed->claim.needs_bytes[LEVEL_WHOLE] == 0) {
        log_info("a filter of %s is in managed memory now", text_size(placed->size_bytes).text);
        copy->fell_back = false;
    }
    return moves;
}

/* Leaves the copy withdrawn if writers have overtaken it or changed the layers. */
static enum status try_going_live(struct placer *placer, struct gpu_filter *placed)
{
    struct card_copy *copy = &placed->copy;
    enum status status = card_copy_verify(copy, &placer->queue);
    if (status != STATUS_OK)
        return status == STATUS_BUSY ? STATUS_OK : status;
    bool moves = try_moving(placed);
    rwlock_read(copy->lock);
    copy->live = card_copy_is_current(copy);
    show_placement(placed);
    rwlock_end_read(copy->lock);
    return moves ? card_copy_end_move(copy, &placer->queue, &placed->leaving) : STATUS_OK;
}

static enum status catch_up(struct placer *placer, struct gpu_filter *placed)
{
    struct card_copy *copy = &placed->copy;
    uint64_t start_ns = clock_monotonic_ns();
    bool was_live = copy->live;
    enum status status = STATUS_OK;
    for (int i = 0; i < MAX_UPLOADS_PER_ROUND; i++) {
        card_copy_withdraw(copy);
        if (!was_live || i > 0)
            status = card_copy_upload(copy, &placer->queue, &placed->leaving);
        if (status != STATUS_OK || placed->leaving || placed->reshaped)
            return status;
        status = try_going_live(placer, placed);
        if (status != STATUS_OK || copy->live)
            return status;
    }
    /* Lookups then come to the launcher, which asks for another try. Writes might never pause. */
    show_placement(placed);
    uint64_t now_ns = clock_monotonic_ns();
    if (copy->has_moved)
        placed->rests_until_ns = now_ns + REST_FACTOR * (now_ns - start_ns);
    return STATUS_OK;
}

/* Whether the placer has more to do for a copy that has its tables. */
static bool is_unfinished(const struct card_copy *copy)
{
    return !copy->live || card_copy_can_move(copy);
}

static void revive(struct placer *placer, struct gpu_filter *placed)
{
    struct card_copy *copy = &placed->copy;
    bool wanted = atomic_exchange(&placed->wanted, false);
    uint64_t written_ns = placed->written_ns;
    enum status status = STATUS_OK;
    if (!copy->views) {
        status = card_copy_allocate(copy, &placer->queue, &placed->leaving);
        wanted = true;
    }
    if (status == STATUS_OK && (wanted || clock_monotonic_ns() - written_ns >= QUIET_NS)) {
        placed->behind = false; /* first, so that a write from now on sets it again */
        if (is_unfinished(copy))
            status = catch_up(placer, placed);
    }
    if (status != STATUS_OK)
        handle_failure(placer, placed, status);
    else if (placed->behind || is_unfinished(copy))
        placer->awaits_quiet = true;
}

static bool needs_survey(const struct gpu_filter *placed)
{
    return placed->reshaped;
}

static bool needs_grant_applied(const struct gpu_filter *placed)
{
    return placed->needs_reshaping || placed->claim.granted != placed->claim.held;
}

static bool needs_reviving(const struct gpu_filter *placed)
{
    return placed->copy.n_tables > 0 && !placed->gpu->faulted &&
           (placed->behind || is_unfinished(&placed->copy));
}

/* ---- Rounds, with the mutex ---- */

static void work_on_each(struct placer *placer, bool (*needs)(const struct gpu_filter *placed),
                         void (*work)(struct placer *placer, struct gpu_filter *placed))
{
    for (struct card_claim *claim = placer->claims; claim; claim = claim->next) {
        struct gpu_filter *placed = (struct gpu_filter *)claim;
        if (placed->leaving || !needs(placed))
            continue;
        placer->working_on = placed;
        pthread_mutex_unlock(&placer->mutex);
        work(placer, placed);
        pthread_mutex_lock(&placer->mutex);
        placer->working_on = NULL;
        pthread_cond_broadcast(&placer->progressed);
    }
}

/* For copies: the budget less managed tables, or less if other programs have taken memory. */
static uint64_t usable_bytes(struct gpu *gpu)
{
    const struct card *card = &gpu->card;
    uint64_t free_bytes = 0;
    if (!gpu->faulted && card_free_bytes(&free_bytes) != STATUS_OK)
        gpu_fail(gpu);
    free_bytes -= min_u64(free_bytes, card->reserve_bytes / 2);
    uint64_t total_bytes = min_u64(card->budget.limit_bytes, card->budget.used_bytes + free_bytes);
    return total_bytes - min_u64(total_bytes, gpu->managed.size_bytes);
}

static void plan(struct placer *placer)
{
    work_on_each(placer, needs_survey, survey);
    pthread_mutex_unlock(&placer->mutex);
    uint64_t limit_bytes = usable_bytes(placer->gpu);
    pthread_mutex_lock(&placer->mutex);
    bool faulted = placer->gpu->faulted;
    for (struct card_claim *claim = placer->claims; claim; claim = claim->next) {
        struct gpu_filter *placed = (struct gpu_filter *)claim;
        placed->needs_reshaping |= placer->retrying && placed->copy.fell_back;
        if (faulted)
            claim->refused_bytes = 0;
        else if (placer->room_freed && !needs_survey(placed))
            claim->refused_bytes = UINT64_MAX;
    }
    placer->room_freed = placer->retrying = false;
    plan_grant(placer->claims, limit_bytes);
    work_on_each(placer, needs_grant_applied, apply_grant);
}

static void schedule_retry(struct placer *placer)
{
    bool lacks = false;
    if (placer->gpu->options.memory == GPU_MEMORY_MANAGED && !placer->gpu->faulted)
        for (const struct card_claim *claim = placer->claims; claim; claim = claim->next)
            lacks |= claim->needs_bytes[LEVEL_WHOLE] > 0;
    if (!lacks) {
        placer->retry_ns = placer->retry_gap_ms = 0;
    } else if (!placer->retry_ns) {
        placer->retry_gap_ms =
            min_u64(max_u64(2 * placer->retry_gap_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
        placer->retry_ns = clock_monotonic_ns() + placer->retry_gap_ms * 1000000;
    }
}

static void run_round(struct placer *placer)
{
    placer->n_rounds_begun++;
    bool replan = placer->replan;
    placer->has_work = placer->replan = placer->awaits_quiet = false;
    do {
        placer->refused = false;
        if (replan)
            plan(placer);
        work_on_each(placer, needs_reviving, revive);
    } while ((replan = placer->refused));
    schedule_retry(placer);
    placer->n_rounds_done++;
    pthread_cond_broadcast(&placer->progressed);
}

static void *run_placer(void *context)
{
    struct placer *placer = context;
    if (card_select(&placer->gpu->card) != STATUS_OK)
        gpu_fail(placer->gpu);
    pthread_mutex_lock(&placer->mutex);
    while (!placer->stopping) {
        if (placer->retry_ns && clock_monotonic_ns() >= placer->retry_ns) {
            placer->retry_ns = 0;
            placer->has_work = placer->replan = placer->room_freed = placer->retrying = true;
        }
        if (placer->has_work) {
            run_round(placer);
        } else if (placer->awaits_quiet) {
            thread_wait_until(&placer->woken, &placer->mutex, clock_monotonic_ns() + QUIET_NS);
            placer->has_work = true;
        } else if (placer->retry_ns) {
            thread_wait_until(&placer->woken, &placer->mutex, placer->retry_ns);
        } else {
            pthread_cond_wait(&placer->woken, &placer->mutex);
        }
    }
    pthread_mutex_unlock(&placer->mutex);
    return NULL;
}

/* ---- For other threads ---- */

static void wake(struct placer *placer, bool replan)
{
    placer->has_work = true;
    placer->replan |= replan;
    pthread_cond_signal(&placer->woken);
}

void placer_wake(struct placer *placer, bool replan)
{
    pthread_mutex_lock(&placer->mutex);
    wake(placer, replan);
    pthread_mutex_unlock(&placer->mutex);
}

void placer_note_room(struct placer *placer)
{
    pthread_mutex_lock(&placer->mutex);
    placer->room_freed = true;
    wake(placer, true);
    pthread_mutex_unlock(&placer->mutex);
}

void placer_enlist(struct placer *placer, struct gpu_filter *placed)
{
    pthread_mutex_lock(&placer->mutex);
    if (!placed->listed)
        DL_APPEND(placer->claims, &placed->claim);
    placed->listed = true;
    wake(placer, true);
    pthread_mutex_unlock(&placer->mutex);
}

void placer_delist(struct placer *placer, struct gpu_filter *placed)
{
    placed->leaving = true;
    pthread_mutex_lock(&placer->mutex);
    while (placer->working_on == placed)
        pthread_cond_wait(&placer->progressed, &placer->mutex);
    pthread_mutex_unlock(&placer->mutex);

    /* Its claim stands until its memory is free, so that no plan counts on that too soon. */
    (void)card_select(&placer->gpu->card);
    (void)card_copy_reshape(&placed->copy, LEVEL_NONE);

    pthread_mutex_lock(&placer->mutex);
    DL_DELETE(placer->claims, &placed->claim);
    pthread_mutex_unlock(&placer->mutex);
    placer_note_room(placer);
}

void placer_await_round(struct placer *placer)
{
    pthread_mutex_lock(&placer->mutex);
    bool idle = placer->n_rounds_done == placer->n_rounds_begun && !placer->has_work &&
                !placer->awaits_quiet;
    uint64_t round = placer->n_rounds_begun + !idle;
    if (!idle)
        wake(placer, false);
    while (placer->n_rounds_done < round)
        pthread_cond_wait(&placer->progressed, &placer->mutex);
    pthread_mutex_unlock(&placer->mutex);
}

enum status placer_new(struct gpu *gpu)
{
    struct placer *placer = malloc(sizeof *placer);
    if (!placer)
        return fail_no_memory();
    *placer = (struct placer){.gpu = gpu,
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .woken = PTHREAD_COND_INITIALIZER,
                              .progressed = PTHREAD_COND_INITIALIZER};
    gpu->placer = placer;
    return card_queue_open(&placer->queue, &gpu->card);
}

enum status placer_start(struct placer *placer)
{
    enum status status = thread_start(&placer->thread, "gpu-placer", run_placer, placer);
    placer->started = status == STATUS_OK;
    return status;
}

void placer_stop(struct placer *placer)
{
    if (!placer || !placer->started)
        return;
    pthread_mutex_lock(&placer->mutex);
    placer->stopping = true;
    pthread_cond_signal(&placer->woken);
    pthread_mutex_unlock(&placer->mutex);
    pthread_join(placer->thread, NULL);
}

void placer_free(struct placer *placer)
{
    if (!placer)
        return;
    card_queue_close(&placer->queue);
    pthread_cond_destroy(&placer->woken);
    free(placer);
}
