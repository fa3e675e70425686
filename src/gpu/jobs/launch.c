/* launch.c: choosing what goes into a launch, with no wait for any filter.
 *
 * A launch holds no filter's lock while it runs. So a write may overlap a kernel that reads the
 * host's own tables, and the CPU then answers in that kernel's place. */
#include "gpu/jobs/launch.h"

#include <assert.h>

#include "base/clock.h"
#include "gpu/jobs/gpu_filter.h"

enum {
    /* About 100 us of work. More would add nothing to the rate, and delay the first slab. */
    MAX_LAUNCH_BYTES = 16 * SLAB_BASES,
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
    if (!copy->dirty.any_listed && !copy->in_place && !copy->sieved) /* or n_writes matters */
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

/* Returns how many bytes of the slab the kernels will read. */
static uint64_t add_runs(struct launch *launch, struct gpu_slab *slab)
{
    const struct pinned *memory = launch->slab_memory;
    struct passed_list *lists = (void *)(slab->bits + SLAB_KEYS / 8);
    uint64_t size_bytes = 0, n_free_lists = (SLAB_BITS_BYTES - SLAB_KEYS / 8) / sizeof *lists;
    for (struct gpu_job *job = slab->jobs; job < slab->jobs + slab->n_jobs; job++) {
        job->outcome = JOB_UNANSWERED;
        job->lists = NULL;
        if (!job->placed || job->placed->readiness != READY || job->n_keys == 0)
            continue;
        bool has_bases = job->input == JOB_BASES;
        assert(job->first_key % JOB_ALIGN_KEYS == 0 &&
               (uint64_t)job->first_key + job->n_keys <= (has_bases ? SLAB_BASES : SLAB_KEYS));
        const struct card_copy *copy = &job->placed->tenant.copy;
        job->outcome = copy->sieved ? JOB_SIEVED : JOB_ANSWERED;
        size_t n_tiles = divide_up(job->n_keys, TILE_KEYS);
        if (copy->sieved && !has_bases && n_tiles <= n_free_lists) {
            job->lists = lists;
            job->n_writes = job->placed->n_launched_writes;
            lists += n_tiles;
            n_free_lists -= n_tiles;
        }
        struct run_list *list = has_bases ? &launch->bases : &launch->words;
        list->runs[list->n_runs++] = (struct lookup_run){
            .words =
                job->lent_words ? job->lent_address : pinned_address(memory, job_words(slab, job)),
            .bits = pinned_address(memory, job_bits(slab, job)),
            .views = copy->views,
            .starts = pinned_address(memory, slab->starts + job->first_key / ROW_BASES),
            .lists = job->lists ? pinned_address(memory, job->lists) : NULL,
            .n_keys = job->n_keys,
            .n_views = (uint8_t)copy->n_tables,
            .input = job->input,
            .span = (uint8_t)job->span,
        };
        size_bytes += job->n_keys * (has_bases ? 1 : sizeof(uint64_t));
    }
    return size_bytes;
}

void launch_fill(struct launch *launch, struct slab_queue *waiting, struct slab_queue *done)
{
    static_assert((int)SLAB_MAX_JOBS <= (int)LOOKUP_MAX_RUNS, "any one slab fits a launch");
    struct slab_queue deferred = {0};
    static_assert(FILTER_MAX_LAYERS <= UINT8_MAX, "a run counts its views in a byte");
    uint64_t size_bytes = 0;
    while (waiting->first && size_bytes < MAX_LAUNCH_BYTES &&
           max_u64(launch_n_runs(launch), launch->n_held) + waiting->first->n_jobs <=
               LOOKUP_MAX_RUNS) {
        struct gpu_slab *slab = slab_queue_take(waiting);
        if (!prepare_slab(launch, slab)) {
            slab_queue_append(&deferred, slab);
            continue;
        }
        uint64_t slab_bytes = add_runs(launch, slab);
        slab_queue_append(slab_bytes > 0 ? &launch->slabs : done, slab);
        size_bytes += slab_bytes;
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
    launch->words.n_runs = launch->bases.n_runs = 0;
    launch->in_flight = false;
}
