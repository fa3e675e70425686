/* state.h: the store as src/store sees it.
 *
 * Its mutexes are the compactor's, the journal's and the watcher's. None is held while another is
 * taken, or while the catalog is walked. */
#pragma once

#include "store/room.h"
#include "store/trail.h"

struct store {
    struct room room; /* first, for the journal's on_refusal() */
    struct directory directory;
    uint64_t directory_id;
    struct store_catalog catalog;
    struct journal *journal;
    struct compactor *compactor;
    struct backups {
        pthread_mutex_t mutex; /* a leaf; it guards the next two */
        struct backup *running;
        uint64_t last_serial;
        struct spared *spared; /* the snapshot thread's own */
    } backups;
    struct trail trail;
    struct rwlock halt_lock; /* readers of the files share it; it guards the next */
    bool is_halted;          /* its threads have stopped, until store_reload() succeeds */
    bool was_salvaged;
    _Atomic uint64_t last_number; /* of any id or filter file */
    atomic_bool abandoned;        /* makes the snapshot in progress fail */
    bool has_untold_files; /* the snapshot on disk may rest on files that no filter knows of */
};

/* Keeps the files from being swapped until store_leave(). STATUS_BUSY if they are being. */
static inline enum status store_enter(struct store *store)
{
    bool is_locked = rwlock_try_read(&store->halt_lock);
    if (is_locked && !store->is_halted)
        return STATUS_OK;
    if (is_locked)
        rwlock_end_read(&store->halt_lock);
    return fail_with(STATUS_BUSY, "the data directory is being loaded");
}

static inline void store_leave(struct store *store)
{
    rwlock_end_read(&store->halt_lock);
}
