/* turning.c: windows move on whether or not keys arrive. */
#include "engine/turning.h"

#include "engine/edit.h"
#include "engine/upkeep.h"

void turning_schedule(struct entry *entry)
{
    if (!entry->windowed || entry->read_only)
        return;
    int64_t next_ms = filter_next_advance_ms(entry->filter);
    if (next_ms == entry->next_advance_ms)
        return;
    entry->next_advance_ms = next_ms;
    if (next_ms != INT64_MAX)
        upkeep_visit_in(entry, next_ms - filter_clock_ms());
}

/* An add may retire another layer while the card settles, and the card may still read that one. */
static void free_retired_layers(struct entry *entry)
{
    rwlock_write(&entry->lock);
    for (bool settled = !entry->placed; !settled;) {
        uint64_t oldest = filter_layer(entry->filter, 0)->serial;
        rwlock_end_write(&entry->lock);
        gpu_settle(entry->placed);
        rwlock_write(&entry->lock);
        settled = oldest == filter_layer(entry->filter, 0)->serial;
    }
    filter_free_retired(entry->filter);
    rwlock_end_write(&entry->lock);
}

enum status turning_turn(struct access *access, struct entry *entry)
{
    struct edit edit;
    access_throttle(access, WRITE_SMALL);
    enum status status = edit_begin(&edit, access, entry);
    if (status == STATUS_OK) {
        entry->next_advance_ms = INT64_MAX; /* the timer is spent, so have it set again */
        edit_end(&edit);
    }
    free_retired_layers(entry);
    return status;
}
