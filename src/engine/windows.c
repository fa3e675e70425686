/* windows.c: windows on the agenda, and a list of those that could give up memory. */
#include "engine/windows.h"

#include <utlist.h>

#include "engine/agenda.h"
#include "engine/parts.h"

#define PART windows

#define AT_ONCE INT64_MIN

enum { SEARCH_EVERY_MS = 1000 }; /* a search that finds no room has passed the whole list */

static void list_as_hiding(struct entry *entry, bool hides)
{
    struct windows *windows = ENGINE_PART(entry->engine);
    if (hides == entry->extras->turn.is_hiding)
        return;
    entry->extras->turn.is_hiding = hides;
    pthread_mutex_lock(&windows->mutex);
    if (hides)
        DL_APPEND(windows->hiding, &entry->extras->turn);
    else
        DL_DELETE(windows->hiding, &entry->extras->turn);
    pthread_mutex_unlock(&windows->mutex);
}

void windows_schedule(struct entry *entry)
{
    if (!entry->windowed)
        return;
    list_as_hiding(entry, !entry->dropped && filter_will_hide(entry->filter));
    if (entry->dropped)
        return;
    struct filter *filter = entry->filter;
    if (!entry_gpu_filter(entry))
        filter_free_at_once(filter);
    int64_t next_ms = filter_has_retired(filter) ? AT_ONCE : filter_next_turn_ms(filter);
    if (next_ms == entry->extras->turn.due_ms)
        return;
    entry->extras->turn.due_ms = next_ms;
    if (next_ms != INT64_MAX)
        agenda_visit_in(entry, next_ms == AT_ONCE ? 0 : next_ms - filter_now(filter).steady_ms);
}

void windows_note_turned(struct entry *entry)
{
    entry->extras->turn.due_ms = INT64_MAX;
}

/* On success the caller is inside the entry's gate. One that is busy is passed over. */
static bool enter_if_hiding(struct entry *entry)
{
    if (!gate_enter(&entry->gate))
        return false;
    bool has_hidden = false;
    if (rwlock_try_read(&entry->lock)) {
        has_hidden = filter_hidden_bytes(entry->filter) > 0;
        rwlock_end_read(&entry->lock);
    }
    if (!has_hidden)
        gate_leave(&entry->gate);
    return has_hidden;
}

struct entry *windows_enter_hiding(struct engine *engine)
{
    static _Thread_local int64_t next_search_ms;
    struct windows *windows = ENGINE_PART(engine);
    if (filter_clock_ms() < next_search_ms)
        return NULL;
    pthread_mutex_lock(&windows->mutex);
    struct window_turn *turn = windows->hiding;
    while (turn && !enter_if_hiding(turn->entry))
        turn = turn->next;
    struct entry *entry = turn ? turn->entry : NULL;
    if (entry)
        entry_retain(entry);
    else if (windows->hiding)
        next_search_ms = filter_clock_ms() + SEARCH_EVERY_MS;
    pthread_mutex_unlock(&windows->mutex);
    return entry;
}
