/* turning.c: windows move on whether or not keys arrive. */
#include "engine/turning.h"

#include "engine/dumps.h"
#include "engine/windows.h"
#include "engine/write/edit.h"

/* Only the copy in memory changes, and only the card is told. */
static enum status turn_read_only(struct entry *entry, bool sheds_hidden)
{
    struct buffer effects = {0};
    rwlock_write(&entry->lock);
    enum status status =
        entry->dropped ? STATUS_OK : filter_turn(entry->filter, sheds_hidden, &effects);
    if (effects.size > 0)
        dumps_note_change(entry, buffer_bytes(&effects));
    if (effects.size > 0 && entry_gpu_filter(entry))
        gpu_note_effects(entry_gpu_filter(entry), buffer_bytes(&effects));
    windows_schedule(entry);
    rwlock_end_write(&entry->lock);
    buffer_free(&effects);
    return status;
}

static enum status turn(struct access *access, struct entry *entry, bool sheds_hidden)
{
    if (entry->read_only)
        return turn_read_only(entry, sheds_hidden);
    struct edit edit;
    access_throttle(access, WRITE_SMALL);
    enum status status = edit_begin(&edit, access, entry);
    if (status != STATUS_OK)
        return status;
    status = filter_turn(entry->filter, sheds_hidden, edit.effects);
    edit_end(&edit);
    return status;
}

enum status turning_turn(struct access *access, struct entry *entry)
{
    enum room_use use = room_use(ROOM_FOR_TURNS);
    enum status status = turn(access, entry, false);
    room_use(use);
    rwlock_write(&entry->lock);
    struct layer_state *retired = filter_take_retired(entry->filter);
    if (status == STATUS_OK)
        windows_note_turned(entry);
    windows_schedule(entry);
    rwlock_end_write(&entry->lock);

    if (retired && entry_gpu_filter(entry))
        gpu_settle(entry_gpu_filter(entry));
    filter_free_layers(retired);
    return status;
}

bool turning_make_room(struct access *access)
{
    struct entry *entry = access->transaction ? NULL : windows_enter_hiding(access->engine);
    if (!entry)
        return false;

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
