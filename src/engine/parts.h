/* parts.h: the whole of an entry and of the engine. Each part is named for the file that owns it.
 *
 * Only the owners include this. Each defines PART as its name, and the macros then reach its own
 * part alone. entry.c and engine.c set the wholes up. */
#pragma once

#include "engine/catalog/deadline.h"
#include "engine/catalog/name_table.h"
#include "engine/durable.h"
#include "engine/state.h"
#include "engine/timers.h"

#define WHOLE_ENTRY(pointer) OWNER_OF(pointer, struct whole_entry, entry)
#define WHOLE_ENGINE(pointer) OWNER_OF(pointer, struct whole_engine, engine)

#define ENTRY_PART(pointer) (&WHOLE_ENTRY(pointer)->PART)
#define ENGINE_PART(pointer) (&WHOLE_ENGINE(pointer)->PART)
#define ENTRY_OF(part) (&OWNER_OF(part, struct whole_entry, PART)->entry)

/* What a lookup only reads comes first, and what is seldom used keeps that from what is written. */
struct whole_entry {
    struct listed {
        struct name name; /* under the entry's lock or the catalog's; no text if it has none */
        _Atomic uint64_t serial;    /* rises in the order that entries got names */
        struct listed *prev, *next; /* under the catalog's lock */
    } registry;
    struct deadline {
        _Atomic int64_t at_ms, steady_ms; /* written under the entry's lock and the catalog's */
    } deadline;
    union agenda_item {
        struct timer timer;
        struct entry *next_freed;
    } agenda;

    struct entry entry;

    /* From here on, under the entry's lock. Small fields lie apart from their parts, to pack. */
    struct dumped {
        uint32_t count,
            count_at_write; /* under the write lock, or the read lock and dumps' mutex */
    } dumps;
    _Atomic uint32_t holder;    /* locking.c's: the number of a transaction, or 0 */
    _Atomic uint8_t dump_state; /* dumps.c's, changed under its mutex */
    bool is_hidden;             /* deadline.c's: it counts in n_hidden */
    bool is_refunded;           /* memory.c's */
    bool has_removal;           /* durable.c's: the hold in progress may have made keys absent */
    struct log_place durable;
    struct hold {
        struct hold *prev, *next; /* among the holder's */
    } locking;
};

enum { MAX_IDLE_BATCHERS = 64 };

struct whole_engine {
    struct engine engine;

    struct durable {
        _Atomic bool tables_lost; /* with a GPU fault */
        pthread_mutex_t fault_mutex;
        struct store *running_store;
    } durable;
    struct {
        pthread_t thread;
        atomic_bool is_running;
    } maintenance;

    struct registry {
        OWN_LINE _Atomic uint64_t version;

        /* Guards the next two for moments. They change only under catalog_lock as well. */
        OWN_LINE struct rwlock names_lock;
        struct name_table names;
        const struct claims *claims; /* of the transaction that is changing the catalog */
        pthread_mutex_t claims_mutex;
        pthread_cond_t claims_ended;

        OWN_LINE struct rwlock catalog_lock; /* held by a change until it is logged */
        struct listed *files;                /* the read-only entries with names */
        struct listed *entries;              /* the others, by rising serial */
        struct listed *next_to_list;         /* where the snapshot thread is among them */
        uint64_t last_serial, last_to_list;
        _Atomic uint64_t log_position; /* of the last change */
        _Atomic uint64_t n_filters, n_stored;
    } registry;
    struct expiry_counts deadline;
    struct agenda {
        pthread_mutex_t mutex;
        pthread_cond_t changed;
        bool is_woken;
        struct entry *freed;
        struct timers timers; /* hold no reference: an entry leaves before it loses the catalog's */
    } agenda;
    struct restores {
        pthread_mutex_t mutex;
        struct name_table names;
        struct timers timers;
        int64_t timeout_ms;
    } restores;
    struct dumps {
        pthread_mutex_t mutex;
        pthread_cond_t freed; /* a dump is no longer busy */
        struct dump *all, *ended, *by_entry[1024];
        _Atomic uint64_t spooled_bytes, n_spools;
        struct budget memory;
    } dumps;
    struct windows {
        pthread_mutex_t mutex;
        struct window_turn *hiding; /* those that have, or will have, hidden layers */
    } windows;
    _Atomic uint64_t version_seed; /* entry.c's */

    OWN_LINE struct {
        _Atomic uint64_t unfreed_bytes; /* given back to the budget, and still held */
        _Atomic unsigned n_awaiting;
    } memory;

    struct idle_place { /* each core starts at its own, so that callers seldom meet */
        OWN_LINE struct batcher *_Atomic batcher;
    } query[MAX_IDLE_BATCHERS];
};
