/* store.h: the data directory: a log of commits, and snapshots that bound it.
 *
 * Any thread may call. docs/durability.md says what survives what. */
#pragma once

#include "store/commit.h"

enum fsync_policy { FSYNC_ALWAYS, FSYNC_EVERYSEC, FSYNC_NO };
enum durability { DURABILITY_PENDING, DURABILITY_DONE, DURABILITY_FAILED };

/* While a lost filter has this name, damage may have hidden any name that means nothing. */
#define STORE_UNKNOWN_NAMES "filterd:unknown-names"

struct store;
struct snapshot_list;

/* How the store reaches the caller's catalog of names. */
struct store_catalog {
    /* From store_open(), once for each filter, after all has been read. Takes `filter`, even on
     * failure, and copies `name` and `stored`, whose `filed` it takes by setting that to NULL. The
     * expiry may have passed. Lost filters come last, and their names may be taken: drop those. */
    enum status (*recovered)(void *context, struct stored *stored, struct bytes name,
                             int64_t expires_at_ms, struct filter *filter);
    /* From the snapshot thread. Calls snapshot_list_begin() under the lock that keeps names and
     * expiries still. Then, with no lock held, it calls snapshot_list_add() for every filter stored
     * by then, and may leave out what is dropped meanwhile. It returns only once every change to
     * the catalog that those calls could see is in the log. */
    enum status (*list)(void *context, struct snapshot_list *list);
    void *context;
};

/* All is borrowed for the call. */
struct snapshot_item {
    struct stored *stored;
    const struct filter *filter;
    struct rwlock *lock;
    const atomic_bool *dropped; /* set under that lock; once it is, the call returns soon */
    struct bytes name;
    int64_t expires_at_ms, kept_until_ms;
};

/* A larger filter has a file of its own, and snapshot_list_add() blocks while it writes that. */
#define SNAPSHOT_SMALL_FILTER_BYTES (256 * KiB)

void snapshot_list_begin(struct snapshot_list *list);
enum status snapshot_list_add(struct snapshot_list *list, const struct snapshot_item *item);

struct store_options {
    const char *path; /* created, with its parents, if need be */
    enum fsync_policy fsync;
    bool salvages; /* start on what is sound, keep the files aside, and mark the rest as lost */
    uint64_t snapshot_log_bytes;  /* the least log that sets off a snapshot; 0 is the default */
    struct filter_memory memory;  /* for recovered filters */
    struct budget *commit_memory; /* for commits past a few MiB in all; may be NULL */
    struct store_catalog catalog;
};

/* Locks the directory (STATUS_BUSY) and recovers it. Without `salvages`, damage changes nothing on
 * disk, and no snapshot starts before the first append or request. */
enum status store_open(const struct store_options *options, struct store **out);

/* Abandons a snapshot in progress, syncs the log and frees the store. Call it before freeing the
 * catalog. Gives the store's failure, if it has one. NULL is fine. */
enum status store_close(struct store *store);

/* ---- Writing ---- */

void store_enrol(struct store *store, struct stored *out); /* a new id */

/* Puts a commit in the log and returns the position of its end, which is above 0. Call it with the
 * locks of all that the commit changed still held. It never waits for the disk: it may take the
 * commit's memory instead, and leave it empty. If the store has failed, so will the position. */
uint64_t store_append(struct store *store, struct buffer *commit);

/* Never waits for the disk. DONE means synced under FSYNC_ALWAYS, and otherwise handed to the
 * kernel. FAILED sets the status message. Position 0 is always DONE. */
enum durability store_durability(struct store *store, uint64_t position);

struct store_stats {
    uint64_t log_bytes;      /* what a restart would replay */
    uint64_t unsynced_bytes; /* appended and not yet synced */
    uint64_t n_snapshots;
    int64_t last_snapshot_unix_ms; /* of the one on disk; at first, when the directory was made */
    bool snapshot_running, last_snapshot_failed;
    bool failed; /* store_writable() has the cause */
    bool full;   /* the disk is, so writes are refused or soon will be */
};

void store_stats(struct store *store, struct store_stats *out);

/* ---- The log: journal.c ---- */

/* Lock-free. Once a write or sync of the log has failed, other than for lack of space, gives the
 * cause for good: ask before changing anything. */
enum status store_writable(struct store *store);

/* Waits while the disk is far behind, which bounds what waits for it. Call it before taking a lock
 * to write. A bulk write stops sooner, which leaves room for the small ones of event loops. */
enum write_size { WRITE_SMALL, WRITE_BULK };
void store_throttle(struct store *store, enum write_size size);
bool store_is_behind(struct store *store, enum write_size size); /* it would wait; lock-free */

/* `notify` is called, from the store's threads, whenever a pending position may have been decided
 * or small writes may have stopped being behind.
 * There is one watcher; NULL removes it and waits for a call in progress. */
void store_watch(struct store *store, void (*notify)(void *context), void *context);

/* ---- Its room on the disk: room.c ---- */

uint64_t store_room_bytes(struct store *store); /* as of the last look; lock-free */

/* The budget for a commit's buffer. It refuses what the disk has no room for, so that a change
 * whose commit found room is sure to be logged. */
struct budget *store_commit_budget(struct store *store);

/* Sets room aside for a change of many commits. This thread's commits use it, and are not refused,
 * until the last call of store_use_room(). Those calls must add up to the promise. */
enum status store_promise_room(struct store *store, uint64_t size_bytes);
void store_use_room(struct store *store, uint64_t size_bytes, bool is_last);

/* Says what this thread's commits are for from now on, and returns what they were for. */
enum room_use { ROOM_FOR_WRITES, ROOM_FOR_TURNS, ROOM_FOR_DROPS, ROOM_PROMISED };
enum room_use room_use(enum room_use use);

/* ---- Snapshots: compactor.c ---- */

/* Blocks while it writes an enrolled filter, which nothing else may use yet, to a file for
 * commit_add_adopt(). After STATUS_OK, leave `stored` where it is, and call store_end_save() once
 * the commit is appended or given up. */
enum status store_save_filter(struct store *store, struct stored *stored,
                              const struct filter *filter);
void store_end_save(struct store *store, struct stored *stored);

/* Asks for a snapshot that begins after this call. Returns a ticket, higher than any position,
 * that store_durability() and the watcher treat as one: it is DONE once that is published. */
uint64_t store_request_snapshot(struct store *store);
enum status store_snapshot(struct store *store); /* the same, but blocks: hold no lock */
enum status store_snapshot_in_background(struct store *store); /* STATUS_BUSY during another */

/* Makes a snapshot in progress begin again: nothing that it reads after this call is published.
 * Any locks may be held. */
void store_restart_snapshot(struct store *store);

/* ---- For replicas: trail.c, and the above ---- */

/* Lock-free: the end of the last commit, and of the last that is DURABILITY_DONE. */
uint64_t store_appended(struct store *store);
uint64_t store_logged(struct store *store);

/* Blocks until store_logged() is past `position`, or until then on clock_monotonic_ns(). */
void store_await_log(struct store *store, uint64_t position, uint64_t deadline_ns);
enum status store_sync(struct store *store); /* blocks until every commit is synced */
void store_notify(struct store *store);      /* calls the watcher */

/* Blocks while it fills `out` with a few MiB of the log from `position` to store_logged(). *is_cut
 * says that they end within a commit. STATUS_LOST if the log no longer has them. */
enum status store_read_log(struct store *store, uint64_t position, struct buffer *out,
                           bool *is_cut);
/* The same for the piece at `offset` of a filter file that the log names. */
enum status store_read_piece(struct store *store, uint64_t file_number, uint64_t offset,
                             struct buffer *out);

/* Snapshots leave the log from `position` on, and its files, while that is at most `max_bytes` and
 * the disk has room to spare. */
void store_keep_log(struct store *store, uint64_t position, uint64_t max_bytes);

/* As store_enrol(), with an id from another store. */
enum status store_enrol_as(struct store *store, uint64_t id, struct stored *out);

bool store_was_salvaged(const struct store *store); /* at this start */
const char *store_path(const struct store *store);

/* Between these two, nothing may be appended, and the catalog must be emptied. The second recovers
 * it as store_open() does, and may be tried again. Positions may go back. */
enum status store_halt(struct store *store);
enum status store_reload(struct store *store, const struct store_options *options);

/* ---- Offline ---- */

/* Whether a directory is there, and has ever been written to. It takes no lock. */
bool store_was_used(const char *path);

struct store_report {
    /* The caller's, and may be NULL. It sees every filter if anything is damaged or lost. `file`,
     * unless NULL, holds the filter as it was last saved. */
    void (*visit)(struct bytes name, bool lost, const char *file);
    bool is_damaged;
    uint64_t n_filters, n_lost, log_bytes; /* the first counts those that are sound */
    uint64_t torn_bytes;                   /* what the next start will cut off the log */
};

/* Reads the directory as a salvage would, logs any damage, and changes nothing. */
enum status store_check(const char *path, struct filter_memory memory, struct store_report *report);
