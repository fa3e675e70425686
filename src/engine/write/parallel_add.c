/* parallel_add.c: threads that follow one another through a filter's stripes, and into the log.
 *
 * Each takes the next stripe's mutex before it lets go of the last, so none overtakes, and the
 * outcome is that of one add after another. The leader holds the write lock for all, and admits
 * others until it is through; lookups thus wait for about two adds' time. */
#include "engine/write/parallel_add.h"

#include <stdlib.h>

#include "engine/write/edit.h"

/* Some microseconds: as long as a stripe takes, and less than falling asleep and being woken. */
enum { SPIN_TRIES = 500 };

enum leader_state {
    LEADER_NONE,
    LEADER_LOCKING,
    LEADER_LOCKING_SLOWLY, /* it may first wait for memory, or for event loops to leave */
    LEADER_ADMITTING,
};

/* Only filters with a large table get one. entry_free() frees it. */
struct parallel_adds {
    const struct parallel_writes *method;
    _Atomic unsigned n_adders;
    atomic_bool has_room; /* a hint, as of the last large add */

    OWN_LINE pthread_mutex_t mutex; /* guards this group */
    pthread_cond_t opened, emptied;
    enum leader_state leader; /* of the one to join */
    uint64_t room_keys;       /* these two are of the one that has the write lock */
    unsigned n_travelling;

    struct stripe_lock stops[PARALLEL_STRIPES + 1]; /* the last is the log's */
};

void parallel_add_review(struct entry *entry, const struct parallel_writes *method)
{
    bool has_room = method && method->room && method->room(entry->filter) >= PARALLEL_MAX_KEYS;
    struct parallel_adds *shared = entry->extras->parallel_adds;
    if (shared) {
        shared->has_room = has_room;
    } else if (has_room && entry_extra_bytes(entry) > 0 &&
               (shared = aligned_alloc(LINE_BYTES, sizeof *shared))) {
        *shared = (struct parallel_adds){
            method, .has_room = true, .mutex = PTHREAD_MUTEX_INITIALIZER,
            .opened = PTHREAD_COND_INITIALIZER, .emptied = PTHREAD_COND_INITIALIZER};
        stripe_locks_init(shared->stops, COUNT_OF(shared->stops));
        entry->extras->parallel_adds = shared;
    }
}

bool parallel_add_pays(struct adder *adder)
{
    if (!adder->shared && (adder->shared = adder->entry->extras->parallel_adds))
        adder->shared->n_adders++;
    return adder->shared && adder->shared->n_adders > 1 && adder->shared->has_room;
}

void parallel_add_end(struct adder *adder)
{
    if (adder->shared)
        adder->shared->n_adders--;
    buffer_free(&adder->add.scratch);
}

static void arrive(struct parallel_adds *shared, unsigned stop)
{
    pthread_mutex_t *mutex = &shared->stops[stop].mutex;
    unsigned n_tries = 0;
    while (n_tries < SPIN_TRIES && pthread_mutex_trylock(mutex) != 0)
        n_tries++;
    if (n_tries == SPIN_TRIES)
        pthread_mutex_lock(mutex);
    if (stop > 0)
        pthread_mutex_unlock(&shared->stops[stop - 1].mutex);
}

static bool travel(struct adder *adder)
{
    struct parallel_adds *shared = adder->shared;
    struct edit edit;
    if (edit_open(&edit, adder->access, adder->entry) != STATUS_OK)
        return false;
    bool begun =
        shared->method->begin(&adder->add, adder->entry->filter, edit.effects) == STATUS_OK;
    for (unsigned stripe = 0; stripe < PARALLEL_STRIPES; stripe++) {
        arrive(shared, stripe);
        if (begun)
            shared->method->visit(&adder->add, stripe);
    }
    arrive(shared, PARALLEL_STRIPES);
    if (begun)
        shared->method->finish(&adder->add);
    edit_close(&edit);
    pthread_mutex_unlock(&shared->stops[PARALLEL_STRIPES].mutex);
    return begun;
}

/* These two are called with the mutex held, and let it go meanwhile. */

static bool take_part(struct parallel_adds *shared, struct adder *adder)
{
    if (shared->room_keys < adder->add.n_keys)
        return false;
    shared->room_keys -= adder->add.n_keys;
    shared->n_travelling++;
    pthread_mutex_unlock(&shared->mutex);
    bool added = travel(adder);
    pthread_mutex_lock(&shared->mutex);
    if (--shared->n_travelling == 0)
        pthread_cond_signal(&shared->emptied);
    return added;
}

static bool lead(struct parallel_adds *shared, struct adder *adder)
{
    shared->leader = adder->access->gate ? LEADER_LOCKING : LEADER_LOCKING_SLOWLY;
    pthread_mutex_unlock(&shared->mutex);
    entry_begin_write(adder->access, adder->entry);
    pthread_mutex_lock(&shared->mutex);

    shared->room_keys = shared->method->room(adder->entry->filter);
    shared->leader = LEADER_ADMITTING;
    pthread_cond_broadcast(&shared->opened);
    bool added = take_part(shared, adder);
    shared->leader = LEADER_NONE; /* the next may gather while this one's followers finish */
    while (shared->n_travelling > 0)
        pthread_cond_wait(&shared->emptied, &shared->mutex);
    entry_end_write(adder->access, adder->entry);
    return added;
}

bool parallel_add(struct adder *adder, uint8_t *was_new)
{
    struct parallel_adds *shared = adder->shared;
    pthread_mutex_lock(&shared->mutex);
    while (shared->leader == LEADER_LOCKING ||
           (shared->leader == LEADER_LOCKING_SLOWLY && !adder->access->gate))
        pthread_cond_wait(&shared->opened, &shared->mutex);
    bool added = shared->leader == LEADER_NONE
                     ? lead(shared, adder)
                     : shared->leader == LEADER_ADMITTING && take_part(shared, adder);
    pthread_mutex_unlock(&shared->mutex);
    if (added && was_new)
        shared->method->answer(&adder->add, was_new);
    return added;
}
