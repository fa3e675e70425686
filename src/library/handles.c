/* handles.c: who may use a filter. A fork waits for the steps of writes under way, so the child's
 * tables are whole. */
#include "library/handles.h"

#include <utlist.h>

#include "engine/engine.h"
#include "store/lazy_file.h"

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
        filter->entry->extras->placed = NULL;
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

enum status handles_check_own(const struct filterd_engine *engine)
{
    if (handles_are_inherited(engine))
        return fail_with(STATUS_READ_ONLY, "a forked process may only read the filters that it "
                                           "inherited, and none in managed memory");
    return STATUS_OK;
}

enum status handles_read_all(const struct filterd_filter *filter)
{
    return filter->file ? lazy_file_read_all(filter->file, &filter->entry->lock) : STATUS_OK;
}

enum status handles_check_writable(const struct filterd_filter *filter)
{
    return filter->file ? fail_with(STATUS_READ_ONLY, "the filter was opened read-only")
                        : handles_check_own(filter->owner);
}

enum status handles_begin_lookup(struct filterd_filter *filter)
{
    struct engine *engine = filter->owner->engine;
    rwlock_read(&filter->lock);
    /* A child gets no copy of managed memory. */
    bool needs_parent = engine->gpu_options.memory == GPU_MEMORY_MANAGED;
    enum status status = needs_parent ? handles_check_own(filter->owner) : STATUS_OK;
    return status == STATUS_OK ? engine_check_tables(engine) : status;
}

enum status handles_begin_use(struct filterd_filter *filter, bool writes)
{
    enum status status = handles_begin_lookup(filter);
    return status == STATUS_OK ? (writes ? handles_check_writable : handles_read_all)(filter)
                               : status;
}

enum filterd_status handles_end_use(struct filterd_filter *filter, enum status status)
{
    rwlock_end_read(&filter->lock);
    return public_status(status == STATUS_OK ? engine_check_tables(filter->owner->engine) : status);
}
