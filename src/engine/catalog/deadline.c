/* deadline.c: telling that an entry has expired, and having it visited then. */
#include "engine/catalog/deadline.h"

#include "engine/agenda.h"
#include "engine/catalog/catalog.h"
#include "engine/parts.h"

#define PART deadline

enum { SLACK_MS = 2000 }; /* a smaller step is a clock being kept right */

const struct expiry_counts *deadline_counts(const struct engine *engine)
{
    return ENGINE_PART(engine);
}

void deadline_count_expired(struct engine *engine)
{
    ENGINE_PART(engine)->n_expired++;
}

int64_t entry_expires_at_ms(const struct entry *entry)
{
    return ENTRY_PART(entry)->at_ms;
}

struct instant deadline_of(const struct entry *entry)
{
    int64_t at_ms = ENTRY_PART(entry)->at_ms; /* first, since it is written last */
    return (struct instant){at_ms, ENTRY_PART(entry)->steady_ms};
}

/* From 0 to 35 million years, so that adding a time cannot overflow. */
static int64_t ms_until(int64_t at_ms, struct instant now)
{
    return at_ms <= now.unix_ms
               ? 0
               : (int64_t)min_u64((uint64_t)at_ms - (uint64_t)now.unix_ms, UINT64_C(1) << 60);
}

struct instant deadline_from_date(int64_t at_unix_ms)
{
    struct instant now = instant_now();
    return (struct instant){at_unix_ms, now.steady_ms + ms_until(at_unix_ms, now)};
}

bool deadline_has_passed(const struct entry *entry, struct instant now)
{
    struct instant at = deadline_of(entry);
    return at.unix_ms != 0 && at.unix_ms <= now.unix_ms && at.steady_ms <= now.steady_ms &&
           !entry->engine->is_following;
}

bool deadline_date_is_early(const struct entry *entry, struct instant now)
{
    struct instant at = deadline_of(entry);
    int64_t left_ms = at.steady_ms - now.steady_ms;
    return at.unix_ms != 0 && left_ms > 0 && at.unix_ms < now.unix_ms + left_ms - SLACK_MS;
}

bool deadline_is_marker(const struct entry *entry)
{
    return bytes_equal(name_text(&WHOLE_ENTRY(entry)->registry.name),
                       bytes_of(EARLY_EXPIRY_MARKER));
}

bool deadline_marker_may_show(const struct engine *engine)
{
    int64_t at_ms = ENGINE_PART(engine)->marker_at_ms;
    return at_ms != 0 && clock_unix_ms() < at_ms - SLACK_MS;
}

/* A start cannot tell time that passed from a clock that is fast. So what has expired stays, out of
 * sight, until it has had all of its time while the daemon ran, unless its memory is needed. */
bool deadline_needs_settling(struct entry *entry, struct instant now)
{
    const struct budget *memory = &entry->engine->memory;
    rwlock_read(&entry->lock);
    bool is_due = deadline_has_passed(entry, now) &&
                  (now.steady_ms >= durable_stored(entry)->kept_until_ms ||
                   (memory->used_bytes > memory->limit_bytes / 2 && !deadline_is_marker(entry)));
    rwlock_end_read(&entry->lock);
    return is_due || deadline_date_is_early(entry, now);
}

static void set_hidden(struct entry *entry, bool is_hidden)
{
    ENGINE_PART(entry->engine)->n_hidden += is_hidden - WHOLE_ENTRY(entry)->is_hidden;
    WHOLE_ENTRY(entry)->is_hidden = is_hidden;
}

void deadline_set(struct entry *entry, struct instant at)
{
    struct deadline *deadline = ENTRY_PART(entry);
    struct instant now = instant_now();
    ENGINE_PART(entry->engine)->n_expiring += (at.unix_ms != 0) - (deadline->at_ms != 0);
    deadline->steady_ms = at.steady_ms;
    deadline->at_ms = at.unix_ms;
    if (deadline_is_marker(entry))
        ENGINE_PART(entry->engine)->marker_at_ms = at.unix_ms;
    set_hidden(entry, deadline_has_passed(entry, now));
    if (at.unix_ms != 0)
        agenda_visit_in(entry, at.steady_ms - now.steady_ms);
}

void deadline_note_dropped(struct entry *entry)
{
    ENGINE_PART(entry->engine)->n_expiring -= ENTRY_PART(entry)->at_ms != 0;
    set_hidden(entry, false);
}

void deadline_end_hold(struct entry *entry)
{
    if (ENTRY_PART(entry)->at_ms && !entry->dropped && deadline_date_is_early(entry, instant_now()))
        agenda_visit_in(entry, 0);
}

void deadline_end_visit(struct entry *entry, struct instant now)
{
    const struct deadline *deadline = ENTRY_PART(entry);
    if (entry->dropped || deadline->at_ms == 0)
        return;
    set_hidden(entry, deadline_has_passed(entry, now));
    int64_t left_ms = deadline->steady_ms - now.steady_ms;
    if (left_ms <= 0) { /* either clock is in doubt, so look again now and then */
        left_ms = WHOLE_ENTRY(entry)->is_hidden
                      ? durable_stored(entry)->kept_until_ms - now.steady_ms
                      : ms_until(deadline->at_ms, now);
        left_ms =
            left_ms <= 0 ? AGENDA_RETRY_MS : (int64_t)min_u64((uint64_t)left_ms, AGENDA_MAX_NAP_MS);
    }
    agenda_visit_in(entry, left_ms);
}
