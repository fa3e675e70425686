/* dumps.c: the effects that each dump has yet to send.
 *
 * An entry's count rises with each write and each dump, and gives the dump its id. So an id tells
 * whether a write came after it, and until one does the dump needs nothing that is kept here.
 *
 * Writers spool as many bytes of pieces as of effects. So a spool grows to about twice the filter,
 * and by then it has the last chunk, and writes cost the dump nothing more. */
#include "engine/dumps.h"

#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "engine/agenda.h"
#include "engine/parts.h"
#include "store/disk.h"
#include "store/dump.h"

#define PART dumps

#define IDLE_MS (INT64_C(5) * 60 * 1000)
#define MAX_LAG_BYTES (512 * KiB)

enum { MAX_DUMPS_OF_ENTRY = 16 }; /* one more ends the one that has been idle the longest */
enum { DUMPED = 1, BEHIND = 2, BUSY = 4 }; /* an entry's dump_state: what any of its dumps is */

struct head { /* of a chunk in a spool */
    uint64_t next_cursor, size_bytes;
};

struct dump {
    uint32_t id;
    struct entry *entry; /* NULL once it has ended, and only its spool is left to close */
    struct piece_plan plan;
    uint64_t cursor_to_make, owed_bytes; /* the second is of pieces, for spooled effects */
    struct buffer effects;               /* since the last chunk was made */
    int64_t used_ms;
    struct dump *prev, *next; /* in `all`, the longest idle first; or in `ended` */
    struct dump *next_alike;  /* in its chain of `by_entry` */

    bool is_busy;                 /* somebody is using the rest, without the mutex */
    struct buffer latest;         /* the reader's last chunk, in case it is asked for again */
    uint64_t cursor, next_cursor; /* of that */
    struct draft *spool;          /* the chunks between that and the one to make */
    uint64_t spool_offset;
};

static enum status approve(struct budget *budget)
{
    bool fits = !budget->overflow || budget->used_bytes <= budget->overflow->limit_bytes / 4;
    return fits ? STATUS_OK : fail_no_memory();
}

void dumps_init(struct engine *engine, struct budget *memory)
{
    *ENGINE_PART(engine) = (struct dumps){
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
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

static bool is_made(const struct dump *dump)
{
    return dump_cursor_place(dump->cursor_to_make) == PLACE_NONE;
}

static bool is_behind(const struct dump *dump)
{
    return dump->entry->engine->store && !is_made(dump) &&
           dump->effects.size + dump->owed_bytes > MAX_LAG_BYTES;
}

static void review(struct entry *entry)
{
    uint8_t state = 0;
    for (struct dump *each = NULL; (each = next_of(entry, each));)
        state |= DUMPED | is_behind(each) * BEHIND | each->is_busy * BUSY;
    WHOLE_ENTRY(entry)->dump_state = state;
}

static void discard(struct dumps *dumps, struct dump *dump)
{
    if (dump->spool) {
        dumps->spooled_bytes -= dump->spool->file.size_bytes;
        draft_close(dump->spool);
        dumps->n_spools--;
    }
    free(dump->spool);
    buffer_free(&dump->latest);
    budget_give(&dumps->memory, sizeof *dump);
    free(dump);
}

/* Closing a spool takes time, so that is left to dumps_end_idle(). */
static void end(struct dump *dump)
{
    struct dumps *dumps = ENGINE_PART(dump->entry->engine);
    LL_DELETE2(*chain_of(dump->entry), dump, next_alike);
    review(dump->entry);
    dump->entry = NULL;
    buffer_free(&dump->effects);
    DL_DELETE(dumps->all, dump);
    if (dump->is_busy || dump->spool)
        DL_PREPEND(dumps->ended, dump);
    else
        discard(dumps, dump);
}

static struct dump *first_idle_spool(struct dump *list)
{
    while (list && (list->is_busy || !list->spool))
        list = list->next;
    return list;
}

/* Without memory, the dump still succeeds unless a write comes. */
static struct dump *begin(struct entry *entry, uint32_t id)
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
        return NULL;
    }
    *dump = (struct dump){id, entry, .effects.budget = &dumps->memory, .used_ms = filter_clock_ms(),
                          .latest.budget = &dumps->memory};
    piece_plan(entry->filter, &dump->plan);
    LL_PREPEND2(*chain_of(entry), dump, next_alike);
    DL_APPEND(dumps->all, dump);
    return dump;
}

/* Takes the read lock and the mutex, at a moment when none of the entry's dumps is busy. One that
 * is busy waits for no lock, but it may for the disk. */
static void lock_idle(struct entry *entry, bool is_locked)
{
    struct dumps *dumps = ENGINE_PART(entry->engine);
    for (;; pthread_mutex_unlock(&dumps->mutex)) {
        if (!is_locked)
            rwlock_read(&entry->lock);
        pthread_mutex_lock(&dumps->mutex);
        if (!(WHOLE_ENTRY(entry)->dump_state & BUSY))
            return;
        if (!is_locked)
            rwlock_end_read(&entry->lock);
        pthread_cond_wait(&dumps->freed, &dumps->mutex);
    }
}

static void unlock(struct entry *entry)
{
    review(entry);
    pthread_mutex_unlock(&ENGINE_PART(entry->engine)->mutex);
}

/* For the chunk to make. Its effects last as long as the read lock. */
static struct dump_source take_effects(struct dump *dump)
{
    struct bytes effects = buffer_bytes(&dump->effects);
    dump->effects.size = 0;
    return (struct dump_source){dump->entry->filter, dump->id, dump->plan, .effects = effects};
}

/* Gives the dump that the chunk must come from, if there is one. */
static enum status prepare(struct entry *entry, uint64_t cursor, struct dump_source *source,
                           struct dump **out)
{
    struct dumped *dumped = ENTRY_PART(entry);
    if (cursor == 0) {
        source->id = ++dumped->count;
        *out = begin(entry, dumped->count);
        return STATUS_OK;
    }
    struct dump *dump = next_of(entry, NULL);
    while (dump && dump_cursor_id(cursor, dump->id) != dump->id)
        dump = next_of(entry, dump);
    uint32_t id = dump ? dump->id : (uint32_t)dump_cursor_id(cursor, dumped->count);
    source->id = id;
    if (dump_cursor_place(cursor) == PLACE_NONE) { /* all was taken, so later writes do no harm */
        if (dump)
            end(dump);
    } else if (dump && (cursor == dump->cursor || cursor == dump->next_cursor)) {
        dump->used_ms = filter_clock_ms();
        DL_DELETE(ENGINE_PART(entry->engine)->all, dump);
        DL_APPEND(ENGINE_PART(entry->engine)->all, dump);
        *out = dump;
    } else if (dumped->count - id >= dumped->count - dumped->count_at_write) {
        return fail_with(STATUS_BUSY,
                         dump ? "the filter changed, so only the latest chunk can be sent again"
                              : "the dump was given up: the filter was cleared or replaced, the "
                                "reader was idle, or the daemon had no room for the changes");
    }
    return STATUS_OK;
}

/* ---- With a busy dump ---- */

/* The store may not have seen the spools' latest bytes, and writes go on while they are closed. */
static bool spools_crowd_the_log(struct engine *engine)
{
    uint64_t margin_bytes = 2 * min_u64(ENGINE_PART(engine)->spooled_bytes, GiB);
    return store_room_bytes(engine->store) < 16 * MiB + margin_bytes;
}

/* One that has ended goes first, and otherwise that of the dump that has been idle the longest. */
static bool close_a_spool(struct dumps *dumps)
{
    pthread_mutex_lock(&dumps->mutex);
    struct dump *dump = first_idle_spool(dumps->ended);
    if (!dump && (dump = first_idle_spool(dumps->all)))
        end(dump);
    if (dump)
        DL_DELETE(dumps->ended, dump);
    pthread_mutex_unlock(&dumps->mutex);
    if (dump)
        discard(dumps, dump);
    return dump != NULL;
}

static enum status open_spool(struct engine *engine, struct dump *dump)
{
    struct dumps *dumps = ENGINE_PART(engine);
    if (!(dump->spool = malloc(sizeof *dump->spool)))
        return STATUS_NO_MEMORY;
    for (dumps->n_spools++; dumps->n_spools > DUMPS_MAX_SPOOLS && close_a_spool(dumps);)
        ;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dump", store_path(engine->store));
    return draft_open(dump->spool, path, MODE_PRIVATE);
}

static enum status spool(struct engine *engine, struct dump *dump, struct bytes chunk,
                         uint64_t next_cursor)
{
    if (spools_crowd_the_log(engine) || (!dump->spool && open_spool(engine, dump) != STATUS_OK))
        return STATUS_IO;
    struct head head = {next_cursor, chunk.size};
    uint64_t earlier_bytes = dump->spool->file.size_bytes;
    enum status status = draft_append(dump->spool, &head, sizeof head);
    if (status == STATUS_OK)
        status = draft_append(dump->spool, chunk.data, chunk.size);
    ENGINE_PART(engine)->spooled_bytes += dump->spool->file.size_bytes - earlier_bytes;
    return status;
}

static enum status unspool(struct dump *dump, struct buffer *chunk, uint64_t *next_cursor)
{
    struct head head = {0};
    enum status status = disk_read(&dump->spool->file, dump->spool_offset, &head, sizeof head);
    char *to = buffer_extend(chunk, head.size_bytes);
    if (status == STATUS_OK)
        status = to ? disk_read(&dump->spool->file, dump->spool_offset + sizeof head, to,
                                head.size_bytes)
                    : STATUS_NO_MEMORY;
    dump->spool_offset += sizeof head + head.size_bytes;
    *next_cursor = head.next_cursor;
    return status;
}

static void release(struct entry *entry, struct dump *dump, uint64_t cursor_to_make,
                    uint64_t paid_bytes, bool is_lost)
{
    pthread_mutex_lock(&ENGINE_PART(entry->engine)->mutex);
    dump->is_busy = false;
    dump->cursor_to_make = cursor_to_make;
    dump->owed_bytes -= min_u64(paid_bytes, dump->owed_bytes);
    if (is_lost && dump->entry)
        end(dump);
    pthread_cond_broadcast(&ENGINE_PART(entry->engine)->freed);
    unlock(entry);
}

/* ---- Callers ---- */

enum status dumps_chunk(struct entry *entry, bool is_locked, uint64_t cursor, struct buffer *chunk,
                        uint64_t *next_cursor)
{
    struct dump *dump = NULL;
    size_t start = chunk->size;
    lock_idle(entry, is_locked);
    struct dump_source source = dump_source(entry->filter, 0);
    bool was_idle = !ENGINE_PART(entry->engine)->all;
    enum status status = prepare(entry, cursor, &source, &dump);
    bool makes = !dump || cursor == dump->cursor_to_make;
    if (dump) {
        dump->is_busy = true;
        source = makes ? take_effects(dump) : source;
    }
    unlock(entry);
    if (status == STATUS_OK && makes)
        status = dump_chunk(&source, cursor, chunk, next_cursor);
    if (!is_locked)
        rwlock_end_read(&entry->lock);
    if (!dump)
        return status;

    if (!makes && cursor == dump->cursor) {
        buffer_append(chunk, dump->latest.data, dump->latest.size);
        *next_cursor = dump->next_cursor;
        status = chunk->failed ? STATUS_NO_MEMORY : STATUS_OK;
    } else if (status == STATUS_OK &&
               (makes || (status = unspool(dump, chunk, next_cursor)) == STATUS_OK)) {
        dump->latest.size = 0;
        buffer_append(&dump->latest, chunk->data + start, chunk->size - start);
        dump->cursor = cursor;
        dump->next_cursor = *next_cursor;
    }
    release(entry, dump, makes ? dump->next_cursor : dump->cursor_to_make, 0,
            status != STATUS_OK || dump->latest.failed);
    if (was_idle)
        agenda_wake(entry->engine);
    return status;
}

bool dumps_are_behind(const struct entry *entry)
{
    return WHOLE_ENTRY(entry)->dump_state & BEHIND;
}

void dumps_keep_up(struct entry *entry)
{
    while (dumps_are_behind(entry)) {
        lock_idle(entry, false);
        struct dump *dump = next_of(entry, NULL);
        while (dump && !is_behind(dump))
            dump = next_of(entry, dump);
        if (!dump) {
            unlock(entry);
            rwlock_end_read(&entry->lock);
            return;
        }
        dump->is_busy = true;
        dump->owed_bytes += dump->effects.size;
        struct dump_source source = take_effects(dump);
        unlock(entry);
        struct buffer chunk = {.budget = entry->engine->buffers};
        uint64_t next_cursor = 0;
        enum status status = engine_check_tables(entry->engine);
        if (status == STATUS_OK)
            status = dump_chunk(&source, dump->cursor_to_make, &chunk, &next_cursor);
        rwlock_end_read(&entry->lock);
        if (status == STATUS_OK)
            status = spool(entry->engine, dump, buffer_bytes(&chunk), next_cursor);
        release(entry, dump, next_cursor, chunk.size - source.effects.size, status != STATUS_OK);
        buffer_free(&chunk);
        if (status != STATUS_OK)
            agenda_wake(entry->engine); /* to close the spool */
    }
}

bool dumps_want_effects(const struct entry *entry)
{
    return WHOLE_ENTRY(entry)->dump_state != 0;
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
        if (!is_made(dump))
            buffer_append(&dump->effects, effects.data, effects.size);
        if (dump->effects.failed || dump->effects.size > PIECE_MAX_PAYLOAD_BYTES) {
            end(dump);
            status_describe("%s", cause);
        }
    }
    unlock(entry);
}

void dumps_end_all(struct entry *entry)
{
    pthread_mutex_lock(&ENGINE_PART(entry->engine)->mutex);
    while (dumps_want_effects(entry))
        end(next_of(entry, NULL));
    pthread_mutex_unlock(&ENGINE_PART(entry->engine)->mutex);
}

/* Nothing tells of a dump's end or of a full disk, so it looks each second while there are any. */
int64_t dumps_end_idle(struct engine *engine)
{
    struct dumps *dumps = ENGINE_PART(engine);
    bool is_full = dumps->spooled_bytes > 0 && engine->store && spools_crowd_the_log(engine);
    pthread_mutex_lock(&dumps->mutex);
    for (struct dump *dump = dumps->all, *next; dump; dump = next) {
        next = dump->next;
        bool is_idle = dump->used_ms + IDLE_MS <= filter_clock_ms();
        if (!is_idle && !is_full)
            break;
        if (!dump->is_busy && (is_idle || dump->spool))
            end(dump);
    }
    struct dump *ended = dumps->ended && !dumps->ended->is_busy ? dumps->ended : NULL;
    if (ended)
        DL_DELETE(dumps->ended, ended);
    int64_t due_ms =
        dumps->all || dumps->ended ? clock_unix_ms() + (ended ? 0 : AGENDA_RETRY_MS) : INT64_MAX;
    pthread_mutex_unlock(&dumps->mutex);
    if (ended)
        discard(dumps, ended);
    return due_ms;
}
