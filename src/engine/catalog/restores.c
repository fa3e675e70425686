/* restores.c: a table of unfinished restores, each with a deadline. */
#include "engine/catalog/restores.h"

#include <stdlib.h>

#include "engine/agenda.h"
#include "engine/parts.h"
#include "store/dump.h"

#define PART restores

struct waiting {
    struct name name;
    struct timer timer;
    struct restore *restore;
    char text[];
};

static struct restore *take_out(struct engine *engine, struct waiting *waiting)
{
    struct restores *restores = ENGINE_PART(engine);
    struct restore *restore = waiting->restore;
    name_table_remove(&restores->names, &waiting->name);
    name_table_resize(&restores->names);
    timers_cancel(&restores->timers, &waiting->timer);
    budget_give(&engine->memory, sizeof *waiting + waiting->name.size);
    free(waiting);
    return restore;
}

static struct restore *take_named(struct engine *engine, struct bytes text)
{
    struct name *name = name_table_find(&ENGINE_PART(engine)->names, text);
    return name ? take_out(engine, OWNER_OF(name, struct waiting, name)) : NULL;
}

enum status restores_put(struct engine *engine, struct bytes name, struct restore *restore)
{
    struct restores *restores = ENGINE_PART(engine);
    struct waiting *waiting = malloc(sizeof *waiting + name.size);
    enum status status =
        waiting ? budget_take(&engine->memory, sizeof *waiting + name.size) : fail_no_memory();
    if (status != STATUS_OK) {
        free(waiting);
        restore_abandon(restore);
        return status;
    }
    *waiting = (struct waiting){.restore = restore};
    if (name.size)
        memcpy(waiting->text, name.data, name.size);

    pthread_mutex_lock(&restores->mutex);
    struct restore *displaced = take_named(engine, name);
    name_table_insert(&restores->names, &waiting->name, (struct bytes){waiting->text, name.size});
    name_table_resize(&restores->names);
    timers_set(&restores->timers, &waiting->timer, clock_unix_ms() + restores->timeout_ms);
    pthread_mutex_unlock(&restores->mutex);
    agenda_wake(engine);
    restore_abandon(displaced);
    return STATUS_OK;
}

struct restore *restores_take(struct engine *engine, struct bytes name)
{
    pthread_mutex_lock(&ENGINE_PART(engine)->mutex);
    struct restore *restore = take_named(engine, name);
    pthread_mutex_unlock(&ENGINE_PART(engine)->mutex);
    return restore;
}

/* Freeing is slow, so it happens outside the mutex. */
int64_t restores_abandon_until(struct engine *engine, int64_t until_ms)
{
    struct restores *restores = ENGINE_PART(engine);
    for (;;) {
        pthread_mutex_lock(&restores->mutex);
        struct timer *timer = restores->timers.first;
        int64_t due_ms = timer ? timer->due_ms : INT64_MAX;
        struct restore *restore = timer && due_ms <= until_ms
                                      ? take_out(engine, OWNER_OF(timer, struct waiting, timer))
                                      : NULL;
        pthread_mutex_unlock(&restores->mutex);
        if (!restore)
            return due_ms;
        restore_abandon(restore);
    }
}
