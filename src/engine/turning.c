/* turning.c: windows move on whether or not keys arrive. */
#include "engine/turning.h"

#include "engine/edit.h"
#include "engine/upkeep.h"

#define AT_ONCE INT64_MIN

void turning_schedule(struct entry *entry)
{
    if (!entry->windowed || entry->dropped)
        return;
    struct filter *filter = entry->filter;
    if (!entry->placed)
        filter_free_at_once(filter);
    int64_t next_ms = filter_has_retired(filter) ? AT_ONCE : filter_next_turn_ms(filter);
    if (next_ms == entry->next_advance_ms)
        return;
    entry->next_advance_ms = next_ms;
    if (next_ms != INT64_MAX)
        upkeep_visit_in(entry, next_ms == AT_ONCE ? 0 : next_ms - filter_now(filter).steady_ms);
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
    enum status status = turn(access, entry, false);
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

enum segment_outcome turning_judge(struct entry *entry, enum segment_outcome outcome)
{
    if (!entry->windowed || outcome == SEGMENT_UNANSWERED || outcome == SEGMENT_LOST)
        return outcome;
    rwlock_read(&entry->lock);
    enum filter_view view = filter_view(entry->filter);
    rwlock_end_read(&entry->lock);
    return view == VIEW_ALL_LAYERS     ? outcome
           : view == VIEW_FEWER_LAYERS ? SEGMENT_SIEVED
                                       : SEGMENT_UNANSWERED;
}
