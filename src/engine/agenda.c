/* agenda.c: a list of entries to free, and a heap of entries to visit. */
#include "engine/agenda.h"

#include "base/thread.h"
#include "engine/parts.h"

#define PART agenda

void agenda_visit_in(struct entry *entry, int64_t delay_ms)
{
    struct agenda *agenda = ENGINE_PART(entry->engine);
    struct timer *timer = &ENTRY_PART(entry)->timer;
    int64_t due_ms = filter_clock_ms() + delay_ms;
    pthread_mutex_lock(&agenda->mutex);
    if (!timer->link || due_ms < timer->due_ms) {
        timers_set(&agenda->timers, timer, due_ms);
        if (agenda->timers.first->due_ms <= due_ms - delay_ms || agenda->timers.first == timer)
            pthread_cond_signal(&agenda->changed);
    }
    pthread_mutex_unlock(&agenda->mutex);
}

void agenda_cancel(struct entry *entry)
{
    struct agenda *agenda = ENGINE_PART(entry->engine);
    pthread_mutex_lock(&agenda->mutex);
    timers_cancel(&agenda->timers, &ENTRY_PART(entry)->timer);
    pthread_mutex_unlock(&agenda->mutex);
}

void agenda_free(struct entry *entry)
{
    struct agenda *agenda = ENGINE_PART(entry->engine);
    pthread_mutex_lock(&agenda->mutex);
    ENTRY_PART(entry)->next_freed = agenda->freed;
    agenda->freed = entry;
    pthread_cond_signal(&agenda->changed);
    pthread_mutex_unlock(&agenda->mutex);
}

void agenda_wake(struct engine *engine)
{
    struct agenda *agenda = ENGINE_PART(engine);
    pthread_mutex_lock(&agenda->mutex);
    agenda->is_woken = true;
    pthread_cond_signal(&agenda->changed);
    pthread_mutex_unlock(&agenda->mutex);
}

static int64_t visit_left_ms(const struct agenda *agenda)
{
    return agenda->timers.first ? agenda->timers.first->due_ms - filter_clock_ms() : INT64_MAX;
}

void agenda_await(struct engine *engine, int64_t until_unix_ms)
{
    struct agenda *agenda = ENGINE_PART(engine);
    pthread_mutex_lock(&agenda->mutex);
    int64_t left_ms = until_unix_ms == INT64_MAX ? INT64_MAX : until_unix_ms - clock_unix_ms();
    int64_t visit_ms = visit_left_ms(agenda);
    left_ms = agenda->is_woken || agenda->freed ? 0 : visit_ms < left_ms ? visit_ms : left_ms;
    if (left_ms == INT64_MAX)
        pthread_cond_wait(&agenda->changed, &agenda->mutex);
    else if (left_ms > 0) /* in naps, since the wait stands still while the machine sleeps */
        thread_wait_until(&agenda->changed, &agenda->mutex,
                          clock_monotonic_ns() +
                              min_u64((uint64_t)left_ms, AGENDA_MAX_NAP_MS) * 1000000);
    agenda->is_woken = false;
    pthread_mutex_unlock(&agenda->mutex);
}

struct entry *agenda_take_freed(struct engine *engine)
{
    struct agenda *agenda = ENGINE_PART(engine);
    pthread_mutex_lock(&agenda->mutex);
    struct entry *entry = agenda->freed;
    if (entry)
        agenda->freed = ENTRY_PART(entry)->next_freed;
    pthread_mutex_unlock(&agenda->mutex);
    return entry;
}

struct entry *agenda_take_visit(struct engine *engine, void (*retain)(struct entry *))
{
    struct agenda *agenda = ENGINE_PART(engine);
    struct entry *entry = NULL;
    pthread_mutex_lock(&agenda->mutex);
    if (visit_left_ms(agenda) <= 0) {
        retain(entry = ENTRY_OF(OWNER_OF(agenda->timers.first, union agenda_item, timer)));
        timers_cancel(&agenda->timers, agenda->timers.first);
    }
    pthread_mutex_unlock(&agenda->mutex);
    return entry;
}
