/* dumps.c: the effects that each dump has yet to send.
 *
 * An entry's count rises with each write and each dump, and gives the dump its id. So an id tells
 * whether a write came after it, and until one does the dump needs nothing that is kept here. */
#include "engine/dumps.h"

#include <stdlib.h>
#include <utlist.h>

#include "engine/agenda.h"
#include "engine/parts.h"
#include "filter/effects.h"
#include "store/dump.h"

#define PART dumps

#define IDLE_MS (INT64_C(5) * 60 * 1000)
/* Past this, later keys are left out of a filter that can do without, so no load outruns a dump. */
#define SPARING_BYTES MiB

enum { MAX_DUMPS_OF_ENTRY = 16 }; /* one more ends the one that has been idle the longest */

struct dump {
    uint32_t id;
    struct entry *entry;
    struct piece_plan plan;
    uint64_t place;        /* the furthest that was asked for */
    struct buffer effects; /* those that went with it, in case it is asked again, then the unsent */
    size_t sent_bytes;
    int64_t used_ms;
    struct dump *prev, *next; /* in the engine, the longest idle first */
    struct dump *next_alike;  /* in its chain of `by_entry` */
};

static enum status approve(struct budget *budget)
{
    bool fits = !budget->overflow || budget->used_bytes <= budget->overflow->limit_bytes / 4;
    return fits ? STATUS_OK : fail_no_memory();
}

void dumps_init(struct engine *engine, struct budget *memory)
{
    *ENGINE_PART(engine) = (struct dumps){
        PTHREAD_MUTEX_INITIALIZER,
        .memory = {.limit_bytes = memory ? 0 : UINT64_MAX, .overflow = memory, .approve = approve}};
}

/* ---- With the mutex held ---- */

static struct dump **chain_of(const struct entry *entry)
{
    struct dumps *dumps = ENGINE_PART(entry->engine);
    return &dumps->by_entry[mix64((uintptr_t)entry) % COUNT_OF(dumps->by_entry)];
}

/* The entry's dump that follows `dump`, or its first after NULL. */
static struct dump *next_of(const struct entry *entry, struct dump *dump)
{
    dump = dump ? dump->next_alike : *chain_of(entry);
    while (dump && dump->entry != entry)
        dump = dump->next_alike;
    return dump;
}

static void end(struct dump *dump)
{
    struct dumps *dumps = ENGINE_PART(dump->entry->engine);
    LL_DELETE2(*chain_of(dump->entry), dump, next_alike);
    WHOLE_ENTRY(dump->entry)->dump_state = next_of(dump->entry, NULL) != NULL;
    DL_DELETE(dumps->all, dump);
    buffer_free(&dump->effects);
    budget_give(&dumps->memory, sizeof *dump);
    free(dump);
}

/* Without memory, the dump still succeeds unless a write comes. */
static void begin(struct entry *entry, uint32_t id)
{
    struct dumps *dumps = ENGINE_PART(entry->engine);
    size_t n_dumps = 0;
    struct dump *idlest = next_of(entry, NULL);
    for (struct dump *each = idlest; each; each = next_of(entry, each), n_dumps++)
        idlest = each->used_ms <= idlest->used_ms ? each : idlest;
    if (n_dumps == MAX_DUMPS_OF_ENTRY)
        end(idlest);
    struct dump *dump = malloc(sizeof *dump);
    if (!dump || budget_take(&dumps->memory, sizeof *dump) != STATUS_OK) {
        free(dump);
        return;
    }
    *dump =
        (struct dump){id, entry, .effects.budget = &dumps->memory, .used_ms = filter_clock_ms()};
    piece_plan(entry->filter, &dump->plan);
    LL_PREPEND2(*chain_of(entry), dump, next_alike);
    WHOLE_ENTRY(entry)->dump_state = true;
    DL_APPEND(dumps->all, dump);
}

/* A chunk that is asked for again gets the same effects, since either reply may be the one used. */
static void move_to(struct dump *dump, uint64_t place)
{
    struct dumps *dumps = ENGINE_PART(dump->entry->engine);
    dump->used_ms = filter_clock_ms();
    DL_DELETE(dumps->all, dump);
    DL_APPEND(dumps->all, dump);
    if (place <= dump->place)
        return;
    if (dump->sent_bytes > 0)
        buffer_drop_front(&dump->effects, dump->sent_bytes);
    dump->sent_bytes = dump->effects.size;
    dump->place = place;
}

static enum status prepare(struct entry *entry, uint64_t cursor, struct dump_source *source,
                           struct buffer *effects)
{
    struct dumped *dumped = ENTRY_PART(entry);
    if (cursor == 0) {
        source->id = ++dumped->count;
        begin(entry, dumped->count);
        return STATUS_OK;
    }
    uint64_t place = dump_cursor_place(cursor);
    struct dump *dump = next_of(entry, NULL);
    while (dump && dump_cursor_id(cursor, dump->id) != dump->id)
        dump = next_of(entry, dump);
    uint32_t id = dump ? dump->id : (uint32_t)dump_cursor_id(cursor, dumped->count);
    source->id = id;
    bool is_quiet = dumped->count - id < dumped->count - dumped->count_at_write;
    if (place == PLACE_NONE) { /* every chunk was taken, so later writes do no harm */
        if (dump)
            end(dump);
        return STATUS_OK;
    }
    if (!is_quiet && !dump)
        return fail_with(STATUS_BUSY,
                         "the dump was given up: the filter was cleared or replaced, or it changed "
                         "faster than the chunks were read. No load outruns `filterd backup`");
    if (!is_quiet && place < dump->place)
        return fail_with(STATUS_BUSY,
                         "the filter changed, so only the latest chunk can be sent again");
    if (dump && piece_plan_has(&dump->plan, place)) {
        move_to(dump, place);
        buffer_append(effects, dump->effects.data, dump->sent_bytes);
    }
    if (dump)
        source->plan = dump->plan;
    return effects->failed ? STATUS_NO_MEMORY : STATUS_OK;
}

/* ---- Callers ---- */

enum status dumps_chunk(struct entry *entry, uint64_t cursor, struct buffer *chunk,
                        uint64_t *next_cursor)
{
    struct dumps *dumps = ENGINE_PART(entry->engine);
    struct buffer effects = {.budget = chunk->budget};
    struct dump_source source = dump_source(entry->filter, 0);
    pthread_mutex_lock(&dumps->mutex);
    bool was_idle = !dumps->all;
    enum status status = prepare(entry, cursor, &source, &effects);
    pthread_mutex_unlock(&dumps->mutex);
    if (was_idle && cursor == 0)
        agenda_wake(entry->engine);
    source.effects = buffer_bytes(&effects);
    if (status == STATUS_OK)
        status = dump_chunk(&source, cursor, chunk, next_cursor);
    buffer_free(&effects);
    return status;
}

bool dumps_want_effects(const struct entry *entry)
{
    return WHOLE_ENTRY(entry)->dump_state;
}

static bool keep_effects(struct dump *dump, struct bytes effects)
{
    if (dump->effects.size - dump->sent_bytes + effects.size > SPARING_BYTES)
        effects_append_but_bits(dump->entry->filter, effects, &dump->effects);
    else
        buffer_append(&dump->effects, effects.data, effects.size);
    return !dump->effects.failed &&
           dump->effects.size - dump->sent_bytes <= PIECE_MAX_PAYLOAD_BYTES;
}

void dumps_note_change(struct entry *entry, struct bytes effects)
{
    ENTRY_PART(entry)->count_at_write = ++ENTRY_PART(entry)->count;
    if (!dumps_want_effects(entry))
        return;
    char cause[STATUS_MESSAGE_BYTES]; /* of the write, if it has just failed part of the way */
    memcpy(cause, status_message(), sizeof cause);
    pthread_mutex_lock(&ENGINE_PART(entry->engine)->mutex);
    for (struct dump *dump = next_of(entry, NULL), *next; dump; dump = next) {
        next = next_of(entry, dump);
        if (dump->place != PLACE_END && !keep_effects(dump, effects)) {
            end(dump);
            status_describe("%s", cause);
        }
    }
    pthread_mutex_unlock(&ENGINE_PART(entry->engine)->mutex);
}

void dumps_end_all(struct entry *entry)
{
    pthread_mutex_lock(&ENGINE_PART(entry->engine)->mutex);
    while (dumps_want_effects(entry))
        end(next_of(entry, NULL));
    pthread_mutex_unlock(&ENGINE_PART(entry->engine)->mutex);
}

int64_t dumps_end_idle(struct engine *engine)
{
    struct dumps *dumps = ENGINE_PART(engine);
    int64_t now_ms = filter_clock_ms();
    pthread_mutex_lock(&dumps->mutex);
    struct dump *dump = dumps->all;
    for (struct dump *next; dump && dump->used_ms + IDLE_MS <= now_ms; dump = next) {
        next = dump->next;
        end(dump);
    }
    int64_t due_ms = dump ? clock_unix_ms() + dump->used_ms + IDLE_MS - now_ms : INT64_MAX;
    pthread_mutex_unlock(&dumps->mutex);
    return due_ms;
}
