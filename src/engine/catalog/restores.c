/* restores.c: a table of unfinished restores, each with a deadline. */
#include "engine/catalog/restores.h"

#include <stdlib.h>

#include "engine/agenda.h"
#include "engine/catalog/name_table.h"
#include "engine/state.h"
#include "engine/timers.h"
#include "store/dump.h"

struct waiting {
    struct name name;
    struct timer timer;
    struct restore *restore;
    char text[];
};

struct restores {
    pthread_mutex_t mutex;
    struct name_table names;
    struct timers timers;
    int64_t timeout_ms;
    struct engine *engine; /* its memory is charged with the names */
};

enum status restores_new(struct engine *engine, uint64_t timeout_ms, uint64_t seed,
                         struct restores **out)
{
    struct restores *restores = malloc(sizeof *restores);
    if (!restores)
        return fail_no_memory();
    *restores = (struct restores){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .timeout_ms = (int64_t)timeout_ms, .engine = engine};
    enum status status = name_table_init(&restores->names, seed);
    if (status == STATUS_OK)
        *out = restores;
    else
        free(restores);
    return status;
}

void restores_free(struct restores *restores)
{
    if (!restores)
        return;
    restores_abandon_all(restores);
    name_table_destroy(&restores->names);
    pthread_mutex_destroy(&restores->mutex);
    free(restores);
}

static struct restore *take_out(struct restores *restores, struct waiting *waiting)
{
    struct restore *restore = waiting->restore;
    name_table_remove(&restores->names, &waiting->name);
    name_table_resize(&restores->names);
    timers_cancel(&restores->timers, &waiting->timer);
    budget_give(&restores->engine->memory, sizeof *waiting + waiting->name.text.size);
    free(waiting);
    return restore;
}

static struct restore *take_named(struct restores *restores, struct bytes text)
{
    struct name *name = name_table_find(&restores->names, text);
    return name ? take_out(restores, OWNER_OF(name, struct waiting, name)) : NULL;
}

enum status restores_put(struct restores *restores, struct bytes name, struct restore *restore)
{
    struct waiting *waiting = malloc(sizeof *waiting + name.size);
    enum status status = waiting
                             ? budget_take(&restores->engine->memory, sizeof *waiting + name.size)
                             : fail_no_memory();
    if (status != STATUS_OK) {
        free(waiting);
        restore_abandon(restore);
        return status;
    }
    *waiting = (struct waiting){.name.text = {waiting->text, name.size}, .restore = restore};
    if (name.size)
        memcpy(waiting->text, name.data, name.size);

    int64_t due_ms = clock_unix_ms() + restores->timeout_ms;
    pthread_mutex_lock(&restores->mutex);
    struct restore *displaced = take_named(restores, name);
    name_table_insert(&restores->names, &waiting->name);
    name_table_resize(&restores->names);
    timers_set(&restores->timers, &waiting->timer, due_ms);
    pthread_mutex_unlock(&restores->mutex);
    agenda_look_at_restores(restores->engine, due_ms);
    restore_abandon(displaced);
    return STATUS_OK;
}

struct restore *restores_take(struct restores *restores, struct bytes name)
{
    pthread_mutex_lock(&restores->mutex);
    struct restore *restore = take_named(restores, name);
    pthread_mutex_unlock(&restores->mutex);
    return restore;
}

/* Returns the next deadline after `until_ms`. Freeing is slow, so it happens outside the mutex. */
static int64_t abandon_until(struct restores *restores, int64_t until_ms)
{
    for (;;) {
        pthread_mutex_lock(&restores->mutex);
        struct timer *timer = restores->timers.first;
        int64_t due_ms = timer ? timer->due_ms : INT64_MAX;
        struct restore *restore = timer && due_ms <= until_ms
                                      ? take_out(restores, OWNER_OF(timer, struct waiting, timer))
                                      : NULL;
        pthread_mutex_unlock(&restores->mutex);
        if (!restore)
            return due_ms;
        restore_abandon(restore);
    }
}

void restores_abandon_all(struct restores *restores)
{
    abandon_until(restores, INT64_MAX);
}

int64_t restores_abandon_idle(struct restores *restores)
{
    return abandon_until(restores, clock_unix_ms());
}
