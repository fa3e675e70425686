/* turning.c: windows move on whether or not keys arrive. */
#include "engine/turning.h"

#include <utlist.h>

#include "engine/maintenance.h"
#include "engine/write/edit.h"
#include "store/room.h"

#define AT_ONCE INT64_MIN

enum { SEARCH_EVERY_MS = 1000 }; /* a search that finds no room has passed the whole list */

static void list_as_hiding(struct entry *entry, bool hides)
{
    struct engine *engine = entry->engine;
    if (hides == entry->is_hiding)
        return;
    entry->is_hiding = hides;
    pthread_mutex_lock(&engine->hiding_mutex);
    if (hides)
        DL_APPEND2(engine->hiding, entry, prev_hiding, next_hiding);
    else
        DL_DELETE2(engine->hiding, entry, prev_hiding, next_hiding);
    pthread_mutex_unlock(&engine->hiding_mutex);
}

void turning_schedule(struct entry *entry)
{
    if (!entry->windowed)
        return;
    list_as_hiding(entry, !entry->dropped && filter_will_hide(entry->filter));
    if (entry->dropped)
        return;
    struct filter *filter = entry->filter;
    if (!entry->placed)
        filter_free_at_once(filter);
    int64_t next_ms = filter_has_retired(filter) ? AT_ONCE : filter_next_turn_ms(filter);
    if (next_ms == entry->next_advance_ms)
        return;
    entry->next_advance_ms = next_ms;
    if (next_ms != INT64_MAX)
        maintenance_visit_in(entry,
                             next_ms == AT_ONCE ? 0 : next_ms - filter_now(filter).steady_ms);
}

static enum status turn_logged(struct access *access, struct entry *entry, bool sheds_hidden)
{
    struct edit edit;
    access_throttle(access, WRITE_SMALL);
    enum status status = edit_begin(&edit, access, entry);
    if (status != STATUS_OK)
        return status;
    status = filter_turn(entry->filter, sheds_hidden, edit.effects);
    edit_end(&edit);
    return status;
}

/* Only the copy in memory changes, and only the card is told. */
static enum status turn_read_only(struct entry *entry, bool sheds_hidden)
{
    struct buffer effects = {0};
    rwlock_write(&entry->lock);
    enum status status =
        entry->dropped ? STATUS_OK : filter_turn(entry->filter, sheds_hidden, &effects);
    entry->version += effects.size > 0;
    if (effects.size > 0 && entry->placed)
        gpu_note_effects(entry->placed, buffer_bytes(&effects));
    turning_schedule(entry);
    rwlock_end_write(&entry->lock);
    buffer_free(&effects);
    return status;
}

static enum status turn(struct access *access, struct entry *entry, bool sheds_hidden)
{
    return entry->read_only ? turn_read_only(entry, sheds_hidden)
                            : turn_logged(access, entry, sheds_hidden);
}

enum status turning_turn(struct access *access, struct entry *entry)
{
    enum room_use use = room_use(ROOM_FOR_TURNS);
    enum status status = turn(access, entry, false);
    room_use(use);
    rwlock_write(&entry->lock);
    struct layer_state *retired = filter_take_retired(entry->filter);
    if (status == STATUS_OK)
        entry->next_advance_ms = INT64_MAX; /* the timer is spent, so have it set again */
    turning_schedule(entry);
    rwlock_end_write(&entry->lock);

    if (retired && entry->placed)
        gpu_settle(entry->placed);
    filter_free_layers(retired);
    return status;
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

bool turning_make_room(struct access *access)
{
    static _Thread_local int64_t next_search_ms;
    struct engine *engine = access->engine;
    if (access->transaction || filter_clock_ms() < next_search_ms)
        return false;
    pthread_mutex_lock(&engine->hiding_mutex);
    struct entry *entry = engine->hiding;
    bool is_empty = !entry;
    while (entry && !enter_if_hiding(entry))
        entry = entry->next_hiding;
    if (entry)
        entry_retain(entry);
    pthread_mutex_unlock(&engine->hiding_mutex);
    if (!entry) {
        next_search_ms = is_empty ? 0 : filter_clock_ms() + SEARCH_EVERY_MS;
        return false;
    }

    /* A thread that may wait may also close the gate, and would then wait for itself. */
    bool is_quick = access->gate != NULL;
    if (!is_quick)
        gate_leave(&entry->gate);
    access->is_freeing = true;
    bool is_made = turn(access, entry, true) == STATUS_OK;
    access->is_freeing = false;
    if (is_quick)
        gate_leave(&entry->gate);
    entry_release(entry);
    return is_made;
}

enum job_outcome turning_judge(struct entry *entry, enum job_outcome outcome)
{
    if (!entry->windowed || outcome == JOB_UNANSWERED || outcome == JOB_LOST)
        return outcome;
    rwlock_read(&entry->lock);
    enum filter_view view = filter_view(entry->filter);
    rwlock_end_read(&entry->lock);
    return view == VIEW_ALL_LAYERS     ? outcome
           : view == VIEW_FEWER_LAYERS ? JOB_SIEVED
                                       : JOB_UNANSWERED;
}
