/* state.h: the store as src/store sees it.
 *
 * Its mutexes are the compactor's, the journal's and the watcher's. None is held while another is
 * taken, or while the catalog is walked. */
#pragma once

#include "store/room.h"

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
    _Atomic uint64_t last_number; /* of any id or filter file */
    atomic_bool abandoned;        /* makes the snapshot in progress fail */
    bool has_untold_files; /* the snapshot on disk may rest on files that no filter knows of */
};
