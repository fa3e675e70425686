/* placer.c: the placer works in rounds: survey the tenants that changed, plan, apply the grants,
 * then revive. The mutex is never held while waiting for a filter's lock or for the card. */
#include "gpu/copy/placer.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    /* Nothing tells when another program, or the driver, has managed memory to give again. */
    FIRST_RETRY_MS = 250,
    LAST_RETRY_MS = 64000,
};

struct placer {
    struct card *card;
    pthread_t thread;
    struct round round;
    uint64_t retry_ns, retry_gap_ms; /* 0 unless some filter lacks managed memory */
    bool retrying;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t woken, progressed;
    struct card_claim *claims;
    const struct tenant *working_on; /* stays in the list until the work is done */
    uint64_t n_rounds_begun, n_rounds_done;
    bool has_work, replan, room_freed, stopping;
};

/* ---- Rounds, with the mutex ---- */

static void work_on_each(struct placer *placer, void (*step)(struct tenant *, struct round *))
{
    for (struct card_claim *claim = placer->claims; claim; claim = claim->next) {
        struct tenant *tenant = (struct tenant *)claim;
        if (tenant->copy.leaving)
            continue;
        placer->working_on = tenant;
        pthread_mutex_unlock(&placer->mutex);
        step(tenant, &placer->round);
        pthread_mutex_lock(&placer->mutex);
        placer->working_on = NULL;
        pthread_cond_broadcast(&placer->progressed);
    }
}

/* For copies: the budget less managed tables, or less if other programs have taken memory. */
static uint64_t usable_bytes(struct card *card)
{
    uint64_t free_bytes = 0;
    if (!card->faulted && card_free_bytes(&free_bytes) != STATUS_OK)
        card_fail(card);
    free_bytes -= min_u64(free_bytes, card->reserve_bytes / 2);
    uint64_t total_bytes = min_u64(card->budget.limit_bytes, card->budget.used_bytes + free_bytes);
    return total_bytes - min_u64(total_bytes, card->managed_bytes);
}

static void plan(struct placer *placer)
{
    work_on_each(placer, tenant_survey);
    pthread_mutex_unlock(&placer->mutex);
    uint64_t limit_bytes = usable_bytes(placer->card);
    pthread_mutex_lock(&placer->mutex);
    bool faulted = placer->card->faulted;
    for (struct card_claim *claim = placer->claims; claim; claim = claim->next) {
        struct tenant *tenant = (struct tenant *)claim;
        tenant->needs_reshaping |= placer->retrying && tenant->copy.fell_back;
        if (faulted)
            claim->refused_bytes = 0;
        else if (placer->room_freed && !tenant->reshaped)
            claim->refused_bytes = UINT64_MAX;
    }
    placer->room_freed = placer->retrying = false;
    plan_grant(placer->claims, limit_bytes);
    work_on_each(placer, tenant_apply_grant);
}

static void schedule_retry(struct placer *placer)
{
    bool lacks = false;
    if (placer->card->options.memory == GPU_MEMORY_MANAGED && !placer->card->faulted)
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
    bool replan = placer->replan || placer->card->faulted;
    placer->has_work = placer->replan = placer->round.awaits_pause = false;
    do {
        placer->round.refused = false;
        if (replan)
            plan(placer);
        work_on_each(placer, tenant_revive);
    } while ((replan = placer->round.refused));
    schedule_retry(placer);
    placer->n_rounds_done++;
    pthread_cond_broadcast(&placer->progressed);
}

static void *run_placer(void *context)
{
    struct placer *placer = context;
    if (card_select(placer->card) != STATUS_OK)
        card_fail(placer->card);
    pthread_mutex_lock(&placer->mutex);
    while (!placer->stopping) {
        if (placer->retry_ns && clock_monotonic_ns() >= placer->retry_ns) {
            placer->retry_ns = 0;
            placer->has_work = placer->replan = placer->room_freed = placer->retrying = true;
        }
        if (placer->has_work) {
            run_round(placer);
        } else if (placer->round.awaits_pause) {
            thread_wait_until(&placer->woken, &placer->mutex, clock_monotonic_ns() + PAUSE_NS);
            placer->has_work = true;
        } else {
            thread_wait_until(&placer->woken, &placer->mutex,
                              placer->retry_ns ? placer->retry_ns : THREAD_FOREVER);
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

void placer_wake(struct placer *placer)
{
    pthread_mutex_lock(&placer->mutex);
    wake(placer, false);
    pthread_mutex_unlock(&placer->mutex);
}

/* Card memory was freed. */
static void note_room(void *context)
{
    struct placer *placer = context;
    pthread_mutex_lock(&placer->mutex);
    placer->room_freed = true;
    wake(placer, true);
    pthread_mutex_unlock(&placer->mutex);
}

void placer_enlist(struct placer *placer, struct tenant *tenant)
{
    pthread_mutex_lock(&placer->mutex);
    if (!tenant->listed)
        DL_APPEND(placer->claims, &tenant->claim);
    tenant->listed = true;
    wake(placer, true);
    pthread_mutex_unlock(&placer->mutex);
}

void placer_delist(struct placer *placer, struct tenant *tenant)
{
    if (!tenant->listed)
        return;
    tenant->copy.leaving = true;
    pthread_mutex_lock(&placer->mutex);
    while (placer->working_on == tenant)
        pthread_cond_wait(&placer->progressed, &placer->mutex);
    pthread_mutex_unlock(&placer->mutex);

    /* Its claim stands until its memory is free, so that no plan counts on that too soon. */
    struct visit visit;
    (void)visit_begin(&visit, placer->card->options.device);
    (void)card_copy_reshape(&tenant->copy, LEVEL_NONE, 0);
    visit_end(&visit);

    pthread_mutex_lock(&placer->mutex);
    DL_DELETE(placer->claims, &tenant->claim);
    pthread_mutex_unlock(&placer->mutex);
    note_room(placer);
}

void placer_settle(struct placer *placer, struct tenant *tenant)
{
    if (!tenant->listed)
        return;
    tenant->wanted = true;
    pthread_mutex_lock(&placer->mutex);
    bool idle = placer->n_rounds_done == placer->n_rounds_begun && !placer->has_work &&
                !placer->round.awaits_pause;
    uint64_t round = placer->n_rounds_begun + !idle;
    if (!idle)
        wake(placer, false);
    while (placer->n_rounds_done < round)
        pthread_cond_wait(&placer->progressed, &placer->mutex);
    pthread_mutex_unlock(&placer->mutex);
}

enum status placer_open(struct card *card, struct placer **out)
{
    struct placer *placer = malloc(sizeof *placer);
    if (!placer)
        return fail_no_memory();
    *placer = (struct placer){.card = card,
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .woken = PTHREAD_COND_INITIALIZER,
                              .progressed = PTHREAD_COND_INITIALIZER};
    managed_init(card, note_room, placer);
    enum status status = card_queue_open(&placer->round.queue, card);
    if (status == STATUS_OK)
        status = thread_start(&placer->thread, "gpu-placer", run_placer, placer);
    if (status == STATUS_OK) {
        *out = placer;
        return STATUS_OK;
    }
    card_queue_close(&placer->round.queue);
    free(placer);
    return status;
}

void placer_close(struct placer *placer)
{
    if (!placer)
        return;
    pthread_mutex_lock(&placer->mutex);
    placer->stopping = true;
    pthread_cond_signal(&placer->woken);
    pthread_mutex_unlock(&placer->mutex);
    pthread_join(placer->thread, NULL);
    card_queue_close(&placer->round.queue);
    pthread_cond_destroy(&placer->woken);
    free(placer);
}
