/* launch.c: choosing what goes into a launch, with no wait for any filter.
 *
 * A launch holds no filter's lock while it runs. So a write may overlap a kernel that reads the
 * host's own tables, and the CPU then answers in that kernel's place. */
#include "gpu/jobs/launch.h"

#include <assert.h>

#include "base/clock.h"

enum {
    /* About 90 us of the bus. More would add nothing to the rate, and delay the first slab. */
    MAX_LAUNCH_KEYS = 16 * SLAB_KEYS,
    /* A writer holds a filter's lock for a slice, which takes less. After this the CPU answers. */
    MAX_DEFERRAL_NS = 250000,
};

static enum readiness defer(struct gpu_filter *placed)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (!placed->deferred_ns)
        placed->deferred_ns = now_ns;
    return now_ns - placed->deferred_ns < MAX_DEFERRAL_NS ? DEFERRED : REFUSED;
}

/* With the read lock. A kernel that a write overtook may keep what it read in the card's caches. */
static bool has_overtaken_launch(const struct gpu_filter *placed)
{
    const struct card_copy *copy = &placed->copy;
    return copy->in_place && copy->n_users > 1 && copy->n_writes != placed->n_launched_writes;
}

/* The lines are copied in one hold of the lock, so that the patch has no half of a cuckoo move. */
static enum readiness take_changes(struct launch *launch, struct gpu_filter *placed,
                                   uint64_t *n_writes)
{
    struct card_copy *copy = &placed->copy;
    if (!copy->changed && !copy->in_place)
        return READY;
    if (!rwlock_try_read(copy->lock))
        return defer(placed);

    enum readiness readiness = READY;
    if (!copy->live)
        readiness = REFUSED;
    else if (copy->n_listed > PATCH_MAX_LINES - launch->queue.n_lines ||
             copy->n_listed_ranges > PATCH_MAX_RANGES - launch->queue.n_ranges ||
             has_overtaken_launch(placed))
        readiness = defer(placed);
    else
        card_copy_take_list(copy, &launch->queue);
    *n_writes = copy->n_writes;
    rwlock_end_read(copy->lock);
    return readiness;
}

/* Once for each launch, whose slabs were all submitted before it began. A second patch of the same
 * line would race with the first. */
static enum readiness prepare(struct launch *launch, struct gpu_filter *placed)
{
    if (placed->launch_serial == launch->serial)
        return placed->readiness;
    placed->launch_serial = launch->serial;
    if (!card_copy_enter(&placed->copy)) {
        if (placed->behind && clock_monotonic_ns() >= placed->rests_until_ns &&
            !atomic_exchange(&placed->wanted, true))
            placer_wake(placed->gpu->placer, false);
        return placed->readiness = REFUSED;
    }
    struct hold hold = {.placed = placed};
    placed->readiness = take_changes(launch, placed, &hold.n_writes);
    if (placed->readiness == READY) {
        placed->deferred_ns = 0;
        placed->n_launched_writes = hold.n_writes;
        launch->held[launch->n_held++] = hold;
    } else {
        card_copy_leave(&placed->copy);
    }
    return placed->readiness;
}

static bool prepare_slab(struct launch *launch, const struct gpu_slab *slab)
{
    for (size_t i = 0; i < slab->n_jobs; i++)
        if (slab->jobs[i].placed && prepare(launch, slab->jobs[i].placed) == DEFERRED)
            return false;
    return true;
}

/* Returns how many of the slab's keys the kernel will answer. */
static uint64_t add_runs(struct launch *launch, const struct pinned *memory, struct gpu_slab *slab)
{
    uint64_t n_keys = 0;
    for (size_t i = 0; i < slab->n_jobs; i++) {
        struct gpu_job *job = &slab->jobs[i];
        assert(job->first_key % JOB_ALIGN_KEYS == 0 && job->n_keys <= SLAB_KEYS &&
               job->first_key <= SLAB_KEYS - job->n_keys);
        job->outcome = JOB_UNANSWERED;
        if (!job->placed || job->placed->readiness != READY || job->n_keys == 0)
            continue;
        const struct card_copy *copy = &job->placed->copy;
        job->outcome = copy->sieved ? JOB_SIEVED : JOB_ANSWERED;
        launch->runs[launch->n_runs++] = (struct lookup_run){
            .words = pinned_address(memory, slab->words + job->first_key),
            .bits = pinned_address(memory, slab->bits + job->first_key / 8),
            .views = copy->views,
            .n_keys = job->n_keys,
            .n_views = (uint16_t)copy->n_tables,
            .input = job->input,
        };
        n_keys += job->n_keys;
    }
    return n_keys;
}

void launch_fill(struct launch *launch, struct gpu *gpu, struct slab_queue *waiting,
                 struct slab_queue *done)
{
    static_assert((int)SLAB_MAX_JOBS <= (int)LOOKUP_MAX_RUNS, "any one slab fits a launch");
    struct slab_queue deferred = {0};
    uint64_t n_keys = 0;
    while (waiting->first && n_keys < MAX_LAUNCH_KEYS &&
           max_u64(launch->n_runs, launch->n_held) + waiting->first->n_jobs <= LOOKUP_MAX_RUNS) {
        struct gpu_slab *slab = slab_queue_take(waiting);
        if (!prepare_slab(launch, slab)) {
            slab_queue_append(&deferred, slab);
            continue;
        }
        uint64_t n_slab_keys = add_runs(launch, &gpu->pool.memory, slab);
        slab_queue_append(n_slab_keys > 0 ? &launch->slabs : done, slab);
        n_keys += n_slab_keys;
    }
    if (deferred.first) {
        deferred.last->next = waiting->first;
        *waiting =
            (struct slab_queue){deferred.first, waiting->first ? waiting->last : deferred.last};
    }
}

static void discard_answers(struct launch *launch, const struct gpu_filter *placed)
{
    for (struct gpu_slab *slab = launch->slabs.first; slab; slab = slab->next)
        for (size_t i = 0; i < slab->n_jobs; i++)
            if (slab->jobs[i].placed == placed)
                slab->jobs[i].outcome = JOB_UNANSWERED;
}

void launch_release(struct launch *launch, struct slab_queue *done)
{
    while (launch->n_held > 0) {
        struct hold hold = launch->held[--launch->n_held];
        if (card_copy_was_disturbed(&hold.placed->copy, hold.n_writes))
            discard_answers(launch, hold.placed);
        card_copy_leave(&hold.placed->copy);
    }
    for (struct gpu_slab *slab; (slab = slab_queue_take(&launch->slabs));)
        slab_queue_append(done, slab);
    launch->n_runs = 0;
    launch->in_flight = false;
}

void launch_fail_slab(const struct gpu *gpu, struct gpu_slab *slab)
{
    for (size_t i = 0; i < slab->n_jobs; i++)
        slab->jobs[i].outcome =
            gpu->tables_lost && slab->jobs[i].placed ? JOB_LOST : JOB_UNANSWERED;
}
