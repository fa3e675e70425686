/* parallel_add.c: threads that follow one another through a filter's stripes, and then into the
 * log.
 *
 * Each takes the next stripe's mutex before it lets go of the last, so none overtakes, and the
 * outcome is that of one add after another. The leader holds the write lock for all, and admits
 * others until it is through; lookups thus wait for about two adds' time. */
#include "engine/write/parallel_add.h"

#include "engine/write/edit.h"

/* Some microseconds: as long as a stripe takes, and less than falling asleep and being woken. */
enum { SPIN_TRIES = 500 };

/* On its leader's stack. */
struct convoy {
    bool may_start_late; /* its leader may first wait for memory, or for event loops to leave */
    bool admitting;      /* these three are under the entry's convoy_mutex */
    uint64_t room_keys;
    unsigned n_followers;
    pthread_cond_t emptied;
    struct {
        OWN_LINE pthread_mutex_t mutex;
    } stops[FILTER_STRIPES + 1]; /* the last is the log's */
};

static void arrive(struct convoy *convoy, unsigned stop)
{
    pthread_mutex_t *mutex = &convoy->stops[stop].mutex;
    unsigned n_tries = 0;
    while (n_tries < SPIN_TRIES && pthread_mutex_trylock(mutex) != 0)
        n_tries++;
    if (n_tries == SPIN_TRIES)
        pthread_mutex_lock(mutex);
    if (stop > 0)
        pthread_mutex_unlock(&convoy->stops[stop - 1].mutex);
}

struct load {
    struct access *access;
    struct entry *entry;
    struct striped_add *add;
    const uint64_t *digests;
    size_t n_keys;
};

static bool travel(struct convoy *convoy, const struct load *load)
{
    struct edit edit;
    if (edit_open(&edit, load->access, load->entry) != STATUS_OK)
        return false;
    bool begun = striped_add_begin(load->add, load->entry->filter, load->digests, load->n_keys,
                                   edit.effects) == STATUS_OK;
    for (unsigned stripe = 0; stripe < FILTER_STRIPES; stripe++) {
        arrive(convoy, stripe);
        if (begun)
            striped_add_visit(load->add, stripe);
    }
    arrive(convoy, FILTER_STRIPES);
    if (begun)
        striped_add_finish(load->add);
    edit_close(&edit);
    pthread_mutex_unlock(&convoy->stops[FILTER_STRIPES].mutex);
    return begun;
}

/* These four are called with convoy_mutex held, and let it go meanwhile. */

static bool take_part(struct convoy *convoy, const struct load *load)
{
    if (convoy->room_keys < load->n_keys)
        return false;
    convoy->room_keys -= load->n_keys;
    pthread_mutex_unlock(&load->entry->convoy_mutex);
    bool added = travel(convoy, load);
    pthread_mutex_lock(&load->entry->convoy_mutex);
    return added;
}

static bool follow(struct convoy *convoy, const struct load *load)
{
    convoy->n_followers++;
    bool added = take_part(convoy, load);
    if (--convoy->n_followers == 0)
        pthread_cond_signal(&convoy->emptied);
    return added;
}

static bool lead(const struct load *load)
{
    struct entry *entry = load->entry;
    struct convoy convoy = {.may_start_late = !load->access->gate,
                            .emptied = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; i < COUNT_OF(convoy.stops); i++)
        convoy.stops[i].mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    entry->convoy = &convoy;
    pthread_mutex_unlock(&entry->convoy_mutex);
    entry_begin_write(load->access, entry);
    pthread_mutex_lock(&entry->convoy_mutex);

    convoy.room_keys = stripes_room(entry->filter);
    convoy.admitting = true;
    pthread_cond_broadcast(&entry->convoy_opened);
    bool added = take_part(&convoy, load);
    entry->convoy = NULL; /* the next may gather while this one drains */
    while (convoy.n_followers > 0)
        pthread_cond_wait(&convoy.emptied, &entry->convoy_mutex);
    entry_end_write(load->access, entry);

    for (size_t i = 0; i < COUNT_OF(convoy.stops); i++)
        pthread_mutex_destroy(&convoy.stops[i].mutex);
    pthread_cond_destroy(&convoy.emptied);
    return added;
}

static bool join_or_lead(const struct load *load)
{
    struct entry *entry = load->entry;
    while (entry->convoy && !entry->convoy->admitting) {
        if (load->access->gate && entry->convoy->may_start_late)
            return false;
        pthread_cond_wait(&entry->convoy_opened, &entry->convoy_mutex);
    }
    return entry->convoy ? follow(entry->convoy, load) : lead(load);
}

bool convoy_add(struct access *access, struct entry *entry, struct striped_add *add,
                const uint64_t *digests, size_t n_keys, uint8_t *was_new)
{
    struct load load = {access, entry, add, digests, n_keys};
    pthread_mutex_lock(&entry->convoy_mutex);
    bool added = join_or_lead(&load);
    pthread_mutex_unlock(&entry->convoy_mutex);
    if (added && was_new)
        striped_add_answers(add, was_new);
    return added;
}
