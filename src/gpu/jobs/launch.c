/* launch.c: choosing what goes into a launch, with no wait for any filter.
 *
 * A launch holds no filter's lock while it runs. So a write may overlap a kernel that reads the
 * host's own tables, and the CPU then answers in that kernel's place. */
#include "gpu/jobs/launch.h"

#include <assert.h>

#include "base/clock.h"
#include "gpu/jobs/gpu_filter.h"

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
    const struct card_copy *copy = &placed->tenant.copy;
    return copy->in_place && copy->n_users > 1 && copy->n_writes != placed->n_launched_writes;
}

/* With the read lock. */
static bool take_patch(struct launch *launch, struct hold *hold)
{
    struct card_copy *copy = &hold->placed->tenant.copy;
    if (!copy->dirty.any_listed)
        return true;
    if (!guests_begin_patch(&copy->guests))
        return false;
    hold->patches = dirty_lines_take_list(&copy->dirty, &launch->queue);
    if (!hold->patches)
        guests_end_patch(&copy->guests);
    return hold->patches;
}

/* The lines are copied in one hold of the lock, so that the patch has no half of a write. */
static enum readiness take_changes(struct launch *launch, struct hold *hold)
{
    struct gpu_filter *placed = hold->placed;
    struct card_copy *copy = &placed->tenant.copy;
    if (!copy->dirty.any_listed && !copy->in_place)
        return READY;
    if (!rwlock_try_read(copy->lock))
        return defer(placed);

    enum readiness readiness = READY;
    if (!copy->live)
        readiness = REFUSED;
    else if (has_overtaken_launch(placed) || !take_patch(launch, hold))
        readiness = defer(placed);
    hold->n_writes = copy->n_writes;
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
    if (!card_copy_enter(&placed->tenant.copy)) {
        if (tenant_note_miss(&placed->tenant))
            placer_wake(launch->placer);
        return placed->readiness = REFUSED;
    }
    struct hold hold = {.placed = placed};
    placed->readiness = take_changes(launch, &hold);
    if (placed->readiness == READY) {
        placed->deferred_ns = 0;
        placed->n_launched_writes = hold.n_writes;
        launch->held[launch->n_held++] = hold;
    } else {
        card_copy_leave(&placed->tenant.copy);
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

/* Says where the card finds the job's input, and where it puts the output. */
static void locate(const struct launch *launch, const struct gpu_slab *slab,
                   const struct gpu_job *job, struct lookup_run *run)
{
    switch (job->place) {
    case JOB_IN_SLAB:
        assert(job->first_key % JOB_ALIGN_KEYS == 0 && job->n_keys <= SLAB_KEYS &&
               job->first_key <= SLAB_KEYS - job->n_keys);
        switch (job->input) {
        case JOB_DIGESTS:
        case JOB_WORD_KEYS:
            run->words = pinned_address(launch->slab_memory, slab->words + job->first_key);
        }
        switch (job->output) {
        case JOB_BITS:
            run->bits = pinned_address(launch->slab_memory, slab->bits + job->first_key / 8);
        }
    }
}

/* Returns how many of the slab's keys the kernel will answer. */
static uint64_t add_runs(struct launch *launch, struct gpu_slab *slab)
{
    uint64_t n_keys = 0;
    for (struct gpu_job *job = slab->jobs; job < slab->jobs + slab->n_jobs; job++) {
        job->outcome = JOB_UNANSWERED;
        if (!job->placed || job->placed->readiness != READY || job->n_keys == 0)
            continue;
        const struct card_copy *copy = &job->placed->tenant.copy;
        job->outcome = copy->sieved ? JOB_SIEVED : JOB_ANSWERED;
        struct lookup_run *run = &launch->runs[launch->n_runs++];
        *run = (struct lookup_run){.views = copy->views,
                                   .n_views = (uint16_t)copy->n_tables,
                                   .n_keys = job->n_keys,
                                   .input = job->input};
        locate(launch, slab, job, run);
        n_keys += job->n_keys;
    }
    return n_keys;
}

void launch_fill(struct launch *launch, struct slab_queue *waiting, struct slab_queue *done)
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
        uint64_t n_slab_keys = add_runs(launch, slab);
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
        if (card_copy_was_disturbed(&hold.placed->tenant.copy, hold.n_writes))
            discard_answers(launch, hold.placed);
        if (hold.patches)
            guests_end_patch(&hold.placed->tenant.copy.guests);
        card_copy_leave(&hold.placed->tenant.copy);
    }
    for (struct gpu_slab *slab; (slab = slab_queue_take(&launch->slabs));)
        slab_queue_append(done, slab);
    launch->n_runs = 0;
    launch->in_flight = false;
}
