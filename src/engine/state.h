/* state.h: the engine and its entries as src/engine sees them.
 *
 * Locks are taken in this order: catalog_lock, entries', claims_mutex, names_lock, then any other
 * mutex. Entries have no order among themselves: whoever holds one waits only briefly for another,
 * and then lets go of both. */
#pragma once

#include "base/clock.h"
#include "engine/catalog/names.h"
#include "engine/engine.h"
#include "engine/gate.h"
#include "engine/lookup/idle_batchers.h"
#include "engine/lookup/lookup_stats.h"
#include "engine/timers.h"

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

struct entry {
    struct engine *engine;
    struct filter *filter;
    struct gpu_filter *placed;
    uint64_t serial; /* rises in the order that entries got names */
    enum filter_kind kind;
    enum key_type key_type;
    bool windowed, read_only, borrowed;
    atomic_bool is_gone;           /* `dropped`, for those without the lock */
    _Atomic uint32_t hex_bytes;    /* written under `lock` */
    _Atomic int64_t expires_at_ms; /* these two are written under `lock` and the catalog's */
    _Atomic int64_t expires_steady_ms;
    _Atomic int64_t slow_from_ms;      /* when writes will meet many untouched pages */
    _Atomic uint64_t removal_position; /* of the last commit that may have made keys absent */
    struct name name;                  /* under `lock` or the catalog's; no text if it has none */
    struct entry *prev, *next;         /* under the catalog's lock: in one of the engine's lists */

    OWN_LINE _Atomic uint64_t n_references;
    struct gate gate;
    struct timer timer; /* these two are the maintenance thread's */
    struct entry *next_freed;

    OWN_LINE struct rwlock lock; /* guards the filter and the rest of this group */
    bool dropped;                /* it had a name and lost it, so it takes no more writes */
    bool saving;                 /* store_end_save() is owed */
    bool has_removal;            /* the hold in progress may have made keys absent */
    bool hidden;                 /* it counts in the engine's n_hidden */
    uint64_t refunded_bytes;
    uint64_t version;        /* moves with every change, for dumps */
    uint64_t log_position;   /* of the last commit that touched it */
    int64_t next_advance_ms; /* of its window, as last told to the maintenance thread */
    bool is_hiding;
    struct entry *prev_hiding, *next_hiding; /* changed under the engine's hiding_mutex too */
    struct stored stored;
    _Atomic(struct transaction *) holder;
    struct entry *prev_held, *next_held;
    _Atomic(struct parallel_adds *) parallel_adds; /* parallel_add.c's; NULL until a large add */

    OWN_LINE struct sieve_stats sieve_stats;
};

struct engine {
    enum engine_choice choice;
    bool read_only;
    enum fsync_policy fsync;
    struct gpu_options gpu_options;
    struct gpu *gpu;
    struct store *store;
    _Atomic bool tables_lost;    /* with a GPU fault */
    pthread_mutex_t fault_mutex; /* the launcher outlives the store, and holds this to use it */
    struct store *running_store;
    pthread_mutex_t hiding_mutex;
    struct entry *hiding; /* windows that have, or will have, hidden layers */
    struct maintenance *maintenance;
    struct restores *restores;
    _Atomic uint64_t catalog_version;

    OWN_LINE struct gate gate;

    /* Guards the next two for moments. They change only under catalog_lock as well. */
    OWN_LINE struct rwlock names_lock;
    struct names names;
    const struct transaction *changing; /* the catalog, now */
    pthread_mutex_t claims_mutex;
    pthread_cond_t claims_ended;

    OWN_LINE struct rwlock catalog_lock; /* held by a change until it is logged */
    struct entry *files;                 /* the read-only entries with names */
    struct entry *entries;               /* the others, by rising serial */
    struct entry *next_to_list;          /* where the snapshot thread is among them */
    uint64_t last_serial;
    _Atomic uint64_t catalog_log_position; /* of the last change to the catalog */

    OWN_LINE struct budget memory;
    _Atomic uint64_t unfreed_bytes; /* given back to `memory`, and still held */
    _Atomic uint64_t version_seed, n_filters, n_expiring, n_expired;
    _Atomic uint64_t n_hidden; /* expired, and kept in case the clock is wrong */
    _Atomic unsigned n_awaiting_memory;

    OWN_LINE struct lookup_stats lookup_stats;
    struct idle_batchers idle_batchers;
};

/* Opens the data directory and fills the catalog, before any other thread uses the engine. */
enum status engine_recover(struct engine *engine, const struct engine_options *options);

/* Lock-free. Whether engine_await_memory() would wait. */
bool engine_is_overcommitted(const struct engine *engine);

/* Whether writes are taken at all. */
enum status engine_writable(struct engine *engine);

/* Takes `filter`, as engine_install() does. The entry has no name yet, and one reference. */
enum status entry_new(struct engine *engine, struct filter *filter, unsigned flags,
                      struct entry **out);

/* Gives back the filter's share of the memory limit, less `kept_bytes`, ahead of its freeing. The
 * filter must be locked or unshared, and take no more writes. */
void entry_refund(struct entry *entry, uint64_t kept_bytes);

/* Releases an entry that never got a name. NULL is fine. */
void entry_discard(struct entry *entry);

void entry_free(struct entry *entry); /* blocks */

static inline bool entry_is_stored(const struct entry *entry)
{
    return entry->engine->store && !entry->read_only;
}

/* A step of the system's clock ends no filter early: the time must really have passed. */
static inline bool entry_is_expired(const struct entry *entry, struct instant now)
{
    int64_t at_ms = entry->expires_at_ms;
    return at_ms != 0 && at_ms <= now.unix_ms && entry->expires_steady_ms <= now.steady_ms;
}

/* The system's clock has stepped forward, so a start would end the filter before its time. */
static inline bool entry_date_is_early(const struct entry *entry, struct instant now)
{
    enum { SLACK_MS = 2000 };
    int64_t at_ms = entry->expires_at_ms, left_ms = entry->expires_steady_ms - now.steady_ms;
    return at_ms != 0 && left_ms > 0 && at_ms < now.unix_ms + left_ms - SLACK_MS;
}

static inline struct entry *entry_named(const struct engine *engine, struct bytes text)
{
    struct name *name = names_find(&engine->names, text);
    return name ? OWNER_OF(name, struct entry, name) : NULL;
}

/* The hold of the write lock that is in progress may have made keys absent. */
static inline void entry_note_removal(struct entry *entry)
{
    entry->has_removal = true;
}

static inline void access_rests_on(struct access *access, uint64_t log_position)
{
    access->log_position = max_u64(access->log_position, log_position);
}
