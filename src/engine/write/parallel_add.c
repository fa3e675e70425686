/* parallel_add.c: slices of keys are sorted, queued, and then set stripe by stripe.
 *
 * Whoever takes a stripe sets the share of every slice up to its own, in the queue's order. So the
 * outcome is that of one slice after another, and yet no thread waits to follow another. The first
 * to come takes the write lock for all, and the last to go gives it back. */
#include "engine/write/parallel_add.h"

#include <stdlib.h>

#include "base/crew.h"
#include "engine/dumps.h"
#include "engine/write/edit.h"

enum { MAX_SLICE_KEYS = 32768, QUEUE_SLICES = 128, MAX_HOLD_NS = 10000000 };

#define ALL_SLICES_BYTES (32 * MiB) /* within what the process may hold beyond its limits */

enum hold_state {
    HOLD_NONE,
    HOLD_LOCKING,
    HOLD_LOCKING_SLOWLY, /* it may first wait for memory, or for event loops to leave */
    HOLD_OPEN,
    HOLD_CLOSING,
};

/* Only filters with a large table get one. entry_free() frees it. */
struct parallel_adds {
    const struct parallel_writes *method;
    _Atomic unsigned n_adders;
    _Atomic size_t slice_keys; /* the most, or 0 without room: a hint, as of the last large add */

    OWN_LINE pthread_mutex_t mutex; /* guards this group */
    pthread_cond_t changed;
    enum hold_state hold;
    struct access holder;
    uint64_t room_keys, closes_ns;
    unsigned n_inside;
    uint64_t n_queued, n_logged; /* the second counts up to the first slice that is not */
    struct striped_add *queue[QUEUE_SLICES];

    OWN_LINE pthread_mutex_t logging;
    _Atomic uint64_t log_position;

    struct stripe_lock locks[N_STRIPES];
    struct {
        OWN_LINE uint64_t n_slices;
    } visited[N_STRIPES];
};

/* One call's slices, which any threads take. They enter the hold and the queue in order. */
struct run {
    const struct adder *adder;
    size_t first_key, slice_keys, n_slices;
    _Atomic size_t n_taken;
    size_t n_entered, n_queued, n_possible; /* these and the next are under the mutex */
    uint64_t last_ticket;
};

struct slice {
    struct parallel_adds *shared;
    struct run *run;
    size_t index;
    uint64_t ticket; /* its place in the queue */
    struct striped_add add;
};

static size_t plan_slice_keys(const struct entry *entry, const struct parallel_writes *method)
{
    if (!method || !method->room || method->room(entry->filter) < PARALLEL_MAX_KEYS)
        return 0;
    size_t key_bytes = sizeof(uint64_t) + method->key_bytes(entry->filter);
    size_t n_keys = ALL_SLICES_BYTES / entry->engine->n_cores / key_bytes / 8 * 8;
    return min_u64(max_u64(n_keys, PARALLEL_MIN_KEYS), MAX_SLICE_KEYS);
}

void parallel_add_review(struct entry *entry, const struct parallel_writes *method)
{
    size_t slice_keys = plan_slice_keys(entry, method);
    struct parallel_adds *shared = entry->extras->parallel_adds;
    if (shared) {
        shared->slice_keys = slice_keys;
    } else if (slice_keys > 0 && entry_extra_bytes(entry) > 0 &&
               (shared = aligned_alloc(LINE_BYTES, sizeof *shared))) {
        *shared = (struct parallel_adds){
            method, .slice_keys = slice_keys, .mutex = PTHREAD_MUTEX_INITIALIZER,
            .changed = PTHREAD_COND_INITIALIZER, .logging = PTHREAD_MUTEX_INITIALIZER};
        stripes_init(shared->locks);
        entry->extras->parallel_adds = shared;
    }
}

/* ---- With the mutex, which each may let go meanwhile ---- */

static void open_hold(struct parallel_adds *shared, const struct adder *adder)
{
    shared->hold = adder->access->gate ? HOLD_LOCKING : HOLD_LOCKING_SLOWLY;
    shared->holder = *adder->access;
    pthread_mutex_unlock(&shared->mutex);
    entry_begin_write(&shared->holder, adder->entry);
    pthread_mutex_lock(&shared->mutex);
    shared->hold = HOLD_OPEN;
    shared->room_keys = shared->method->room(adder->entry->filter);
    shared->closes_ns = shared->holder.has_closed_gates ? 0 : clock_monotonic_ns() + MAX_HOLD_NS;
}

/* Lookups that wait for the lock get it after about one slice's time more. A dump can be spooled
 * only between holds. */
static void review_hold(struct parallel_adds *shared, struct entry *entry)
{
    if (shared->n_inside == 0) {
        entry_end_write(&shared->holder, entry);
        shared->hold = HOLD_NONE;
    } else if (rwlock_is_wanted(&entry->lock) || dumps_are_behind(entry) ||
               clock_monotonic_ns() >= shared->closes_ns) {
        shared->hold = HOLD_CLOSING;
    }
}

static bool enter(struct slice *slice)
{
    struct parallel_adds *shared = slice->shared;
    struct run *run = slice->run;
    while (slice->index < run->n_possible &&
           (run->n_entered < slice->index || shared->hold != HOLD_OPEN)) {
        if (shared->hold == HOLD_LOCKING_SLOWLY && run->adder->access->gate)
            return false;
        if (shared->hold == HOLD_NONE && run->n_entered == slice->index)
            open_hold(shared, run->adder);
        else
            pthread_cond_wait(&shared->changed, &shared->mutex);
    }
    if (slice->index >= run->n_possible || shared->room_keys < slice->add.n_keys) {
        if (shared->hold == HOLD_OPEN)
            review_hold(shared, run->adder->entry);
        return false;
    }
    shared->room_keys -= slice->add.n_keys;
    shared->n_inside++;
    run->n_entered++;
    pthread_cond_broadcast(&shared->changed);
    return true;
}

static bool join_queue(struct slice *slice)
{
    struct parallel_adds *shared = slice->shared;
    struct run *run = slice->run;
    while (slice->index < run->n_possible &&
           (run->n_queued < slice->index || shared->n_queued - shared->n_logged == QUEUE_SLICES))
        pthread_cond_wait(&shared->changed, &shared->mutex);
    if (slice->index >= run->n_possible)
        return false;
    run->n_queued++;
    run->last_ticket = slice->ticket = shared->n_queued++;
    shared->queue[slice->ticket % QUEUE_SLICES] = &slice->add;
    pthread_cond_broadcast(&shared->changed);
    return true;
}

static void leave_queue(const struct slice *slice)
{
    struct parallel_adds *shared = slice->shared;
    shared->queue[slice->ticket % QUEUE_SLICES] = NULL;
    while (shared->n_logged < shared->n_queued && !shared->queue[shared->n_logged % QUEUE_SLICES])
        shared->n_logged++;
}

/* ---- Without it ---- */

static void visit(void *context, unsigned stripe)
{
    const struct slice *slice = context;
    struct parallel_adds *shared = slice->shared;
    for (uint64_t *next = &shared->visited[stripe].n_slices; *next <= slice->ticket; ++*next)
        shared->method->visit(shared->queue[*next % QUEUE_SLICES], stripe);
}

static bool edit_slice(struct slice *slice, uint8_t *was_new)
{
    struct parallel_adds *shared = slice->shared;
    struct entry *entry = slice->run->adder->entry;
    struct access access = {.engine = entry->engine};
    struct edit edit;
    if (edit_open(&edit, &access, entry) != STATUS_OK)
        return false;
    bool goes = shared->method->begin(&slice->add, entry->filter, edit.effects) == STATUS_OK;
    pthread_mutex_lock(&shared->mutex);
    goes = goes && join_queue(slice);
    pthread_mutex_unlock(&shared->mutex);
    if (goes) {
        /* An odd step that starts neighbours in the queue far apart. */
        stripes_visit(shared->locks, UINT64_MAX, slice->ticket * 39 % N_STRIPES, visit, slice);
        shared->method->answer(&slice->add, was_new);
    }
    pthread_mutex_lock(&shared->logging);
    if (goes)
        shared->method->finish(&slice->add);
    edit_close(&edit);
    shared->log_position = access.log_position;
    pthread_mutex_unlock(&shared->logging);
    return goes;
}

static bool add_slice(struct slice *slice, uint64_t *digests)
{
    struct parallel_adds *shared = slice->shared;
    struct run *run = slice->run;
    const struct adder *adder = run->adder;
    size_t first = run->first_key + slice->index * run->slice_keys;
    slice->add.n_keys = min_u64(adder->keys->n_keys - first, run->slice_keys);
    keys_digest(adder->keys, adder->format, first, slice->add.n_keys, digests);
    access_throttle(adder->access, write_size_of(adder->keys));

    bool added = false;
    pthread_mutex_lock(&shared->mutex);
    if (enter(slice)) {
        pthread_mutex_unlock(&shared->mutex);
        added = edit_slice(slice, adder->was_new ? adder->was_new + first / 8 : NULL);
        pthread_mutex_lock(&shared->mutex);
        if (added)
            leave_queue(slice);
        shared->n_inside--;
        review_hold(shared, adder->entry);
    }
    if (!added)
        run->n_possible = min_u64(run->n_possible, slice->index);
    pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->mutex);
    return added;
}

static void add_slices(struct run *run)
{
    uint64_t *digests = malloc(run->slice_keys * sizeof *digests);
    struct slice slice = {run->adder->shared, run, .add.digests = digests};
    while (digests && (slice.index = run->n_taken++) < run->n_slices && add_slice(&slice, digests))
        ;
    buffer_free(&slice.add.scratch);
    free(digests);
}

static struct run *crew_run_of; /* whoever has hired the crew */

static void help(unsigned task __attribute__((unused)))
{
    add_slices(crew_run_of);
}

size_t parallel_add(struct adder *adder, size_t first)
{
    if (!adder->shared && (adder->shared = adder->entry->extras->parallel_adds))
        adder->shared->n_adders++;
    struct parallel_adds *shared = adder->shared;
    size_t max_keys = shared ? shared->slice_keys : 0;
    if (max_keys == 0)
        return 0;
    if (dumps_want_effects(adder->entry)) /* each needs room for those of all slices under way */
        max_keys = PARALLEL_MIN_KEYS;
    size_t n_keys = adder->keys->n_keys - first, n_adders = shared->n_adders;
    unsigned n_cores = adder->entry->engine->n_cores;
    size_t n_threads =
        min_u64(min_u64(n_cores / n_adders, CREW_MAX_TASKS), n_keys / PARALLEL_MIN_KEYS / 2);
    bool has_crew = n_threads > 1 && !adder->access->gate && crew_hire((unsigned)n_threads);
    if (n_keys == 0 || (!has_crew && n_adders == 1))
        return 0;
    struct run run = {adder, first, .n_possible = SIZE_MAX};
    run.slice_keys = min_u64(round_up(divide_up(n_keys, has_crew ? n_threads : 1), 8), max_keys);
    run.n_slices = divide_up(n_keys, run.slice_keys);
    if (has_crew) {
        crew_run_of = &run;
        crew_run((unsigned)n_threads, help);
        crew_dismiss();
    } else {
        add_slices(&run);
    }

    /* Slices are logged as they end, and "already there" may rest on any that was queued before. */
    pthread_mutex_lock(&shared->mutex);
    while (run.n_queued > 0 && shared->n_logged <= run.last_ticket)
        pthread_cond_wait(&shared->changed, &shared->mutex);
    pthread_mutex_unlock(&shared->mutex);
    access_rests_on(adder->access, shared->log_position);
    return min_u64(run.n_queued * run.slice_keys, n_keys);
}

void parallel_add_end(struct adder *adder)
{
    if (adder->shared)
        adder->shared->n_adders--;
}
