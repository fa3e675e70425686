/* handles.c: a fork waits for the steps of writes under way, so the child's tables are whole. */
#include "library/handles.h"

#include <utlist.h>

unsigned handles_n_forks;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct filterd_filter *filters;

/* Two passes, since a merge needs two entries, and a clear may be waiting for it. */
static void before_fork(void)
{
    struct filterd_filter *filter;
    pthread_mutex_lock(&mutex);
    DL_FOREACH(filters, filter)
    rwlock_read(&filter->lock);
    DL_FOREACH(filters, filter)
    rwlock_read(&filter->entry->lock);
}

static void in_parent(void)
{
    struct filterd_filter *filter;
    DL_FOREACH(filters, filter)
    {
        rwlock_end_read(&filter->entry->lock);
        rwlock_end_read(&filter->lock);
    }
    pthread_mutex_unlock(&mutex);
}

/* The locks may count threads that are gone. */
static void in_child(void)
{
    struct filterd_filter *filter;
    DL_FOREACH(filters, filter)
    {
        rwlock_init(&filter->lock);
        rwlock_init(&filter->entry->lock);
        filter->entry->placed = NULL;
    }
    handles_n_forks++;
    pthread_mutex_unlock(&mutex);
}

/* After the heap's, so that this runs first: a write allocates under its entry's lock. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void handles_enlist(struct filterd_filter *filter)
{
    pthread_mutex_lock(&mutex);
    DL_APPEND(filters, filter);
    pthread_mutex_unlock(&mutex);
}

void handles_delist(struct filterd_filter *filter)
{
    pthread_mutex_lock(&mutex);
    DL_DELETE(filters, filter);
    pthread_mutex_unlock(&mutex);
}
