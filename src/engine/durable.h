/* durable.h: how changes reach the log, and where each entry stands in it. Any thread may call. */
#pragma once

#include "engine/access.h"

/* Lock-free. STATUS_GPU, for good, once a fault may have destroyed managed tables. Ask after
 * reading a table, before believing what it said. */
enum status engine_check_tables(const struct engine *engine);

/* Lock-free. DURABILITY_FAILED sets the status message. */
enum durability engine_durability(struct engine *engine, uint64_t log_position);

/* `notify` is called, from the log's thread, whenever a pending position may have been decided.
 * There is one watcher; NULL removes it and waits for a call in progress. */
void engine_watch_durability(struct engine *engine, void (*notify)(void *context), void *context);

/* Makes the access rest on a snapshot begun after this call. Refused inside a transaction. Both
 * give STATUS_UNSUPPORTED without a data directory. */
enum status engine_request_save(struct access *access);

/* STATUS_BUSY if one is being taken. */
enum status engine_save_in_background(struct engine *engine);

/* ---- For src/engine ---- */

enum status engine_writable(struct engine *engine); /* whether writes are taken at all */

/* The launcher outlives the store, so it reaches only the one given here, which may be NULL. */
void durable_set_running_store(struct engine *engine, struct store *store);
void durable_lose_tables(void *context); /* for gpu_options.on_tables_lost */

/* An empty commit. It grows only as far as the disk has room for it. */
struct buffer durable_new_commit(struct engine *engine);

/* Appends a commit, if it is not empty and there is a log, and returns the position to wait for.
 * Once tables are lost it logs nothing, and that position fails. It may leave the commit empty. */
uint64_t durable_log_commit(struct engine *engine, struct buffer *commit);

/* An entry's place in the log. It changes under the entry's write lock, as do the calls below. */
struct log_place {
    uint64_t position;                 /* of the last commit that touched it */
    _Atomic uint64_t removal_position; /* of the last that may have made keys absent */
    struct stored stored;
};

const struct log_place *durable_place(const struct entry *entry);
struct stored *durable_stored(struct entry *entry); /* to hand to the store */

void entry_note_removal(struct entry *entry);
/* Takes the position of its commit, or 0, and returns that which its answers now rest on. */
uint64_t durable_note_commit(struct entry *entry, uint64_t log_position);
void durable_end_hold(struct entry *entry, uint64_t log_position); /* the same, as the lock goes */

/* As store_save_filter() and store_end_save(), which the second skips if it is not owed. */
enum status durable_save(struct entry *entry);
bool durable_is_saving(const struct entry *entry);
void durable_end_save(struct entry *entry);
