/* state.h: what every file of src/engine may see of the engine, an entry and a transaction. The
 * parts that belong to one file are in parts.h.
 *
 * Locks are taken in this order: the catalog's, entries', claims_mutex, names_lock, and last one of
 * the agenda's, restores' and fault mutexes. The windows' mutex comes after an entry's lock, and
 * under it one is only tried. Entries have no order among themselves: whoever holds one waits only
 * briefly for another, and then lets go of both. */
#pragma once

#include "base/clock.h"
#include "engine/entry.h"
#include "engine/gate.h"
#include "engine/lookup/lookup_stats.h"
#include "engine/transaction.h"

#define OWNER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Starts a cache line, so that writes to what follows do not slow readers of what went before. */
#define OWN_LINE _Alignas(LINE_BYTES)

/* The time on both clocks, since either may be wrong. */
struct instant {
    int64_t unix_ms, steady_ms;
};

static inline struct instant instant_now(void)
{
    return (struct instant){clock_unix_ms(), filter_clock_ms()};
}

/* The keys handled under one hold of a filter's lock: some tens of microseconds. */
enum { SLICE_KEYS = 4096 };

/* The server runs no write of more keys than this on an event loop. */
enum { SMALL_WRITE_KEYS = 32768 };

/* What only a large or a windowed filter needs. Small ones share one that nobody may write. */
struct extras {
    struct gpu_filter *placed;
    _Atomic int64_t slow_from_ms;                  /* when writes will meet many untouched pages */
    _Atomic(struct parallel_adds *) parallel_adds; /* parallel_add.c's; NULL until a large add */
    struct sieve_stats sieve_stats;                /* lookup/'s, once it is placed */
    struct window_turn {                           /* windows.c's, under the entry's lock */
        struct entry *entry;
        int64_t due_ms; /* as last told to the agenda, or INT64_MAX */
        bool is_hiding;
        struct window_turn *prev, *next; /* changed under the windows' mutex too */
    } turn;
};

/* Anybody takes the gate and the lock. The rest is entry.c's to change, except as noted. There may
 * be millions, so every byte counts, here and in parts.h. */
struct entry {
    struct engine *engine;
    struct filter *filter;
    struct extras *_Atomic extras; /* changes at most once, under the write lock */
    uint8_t kind, key_type, key_span;
    bool windowed : 1, read_only : 1, borrowed : 1;
    bool imported : 1;   /* it needs keys' bytes, so it is never placed on a card */
    atomic_bool dropped; /* steps.c's: it had a name and lost it, so it takes no more writes */
    _Atomic uint16_t hex_bytes;

    _Atomic uint32_t n_references;
    struct gate gate;
    struct rwlock lock; /* guards the filter */
};

_Static_assert(KEY_MAX_SPAN <= UINT8_MAX && KEY_MAX_HEX_BYTES <= UINT16_MAX, "an entry has both");

/* Anybody takes the gate and the memory. The rest is fixed once the engine is open. */
struct engine {
    enum engine_choice choice;
    bool read_only;
    enum fsync_policy fsync;
    struct gpu_options gpu_options;
    struct gpu *gpu;
    struct store *store;
    struct store_options store_options;
    atomic_bool is_following, is_torn; /* see following.h */
    struct budget *buffers;            /* for what large writes need meanwhile; may be NULL */
    uint64_t small_filter_bytes;       /* those with less in their tables have no extras */
    unsigned n_cores;

    OWN_LINE struct gate gate;
    OWN_LINE struct budget memory;
    OWN_LINE struct lookup_stats lookup_stats; /* lookup/'s */
};

/* The names that a transaction was given. */
struct claims {
    bool has_all; /* after a flush; set under names_lock */
    size_t n_bindings;
    struct binding {
        struct bytes name;
        struct entry *entry; /* what it meant at the start; unused by TRANSACTION_CATALOG */
    } * bindings;            /* by name */
};

struct transaction {
    enum transaction_scope scope;
    uint32_t number; /* locking.c's: 0 until it holds an entry for writing */
    bool is_long;    /* it has closed the engine's gate, and that of each entry that it locks */
    struct instant now;
    struct buffer commit;
    struct hold *held;      /* locking.c's: write-locked and retained, in a list */
    struct listed *flushed; /* taken from the catalog in one step, and not yet marked as dropped */
    struct claims claims;
    struct binding own_bindings[2];
};

static inline bool entry_is_stored(const struct entry *entry)
{
    return entry->engine->store && !entry->read_only;
}
