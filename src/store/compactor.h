/* compactor.h: the thread that takes snapshots, when asked and when one pays for itself.
 *
 * Any thread may call. store.h describes the calls that it passes on. */
#pragma once

#include "store/snapshot.h"

struct compactor;

/* Borrows `context`. `head` is the snapshot on disk, and `file_bytes` all filter files there. */
enum status compactor_start(struct snapshot_context *context, uint64_t min_log_bytes,
                            const struct snapshot_head *head, uint64_t file_bytes,
                            struct compactor **out);
void compactor_stop(struct compactor *compactor); /* NULL is fine */

/* After each append. Takes no lock unless there is something to do. */
void compactor_note_commit(struct compactor *compactor, bool drops, uint64_t position);

/* Numbers a filter's file, and keeps it from being deleted until the second call. */
void compactor_begin_save(struct compactor *compactor, struct stored *stored);
void compactor_end_save(struct compactor *compactor, struct stored *stored);

/* Snapshots are numbered as they begin, and a later one that is published serves as well. */
uint64_t compactor_request(struct compactor *compactor);
enum durability compactor_outcome(struct compactor *compactor, uint64_t number);
enum status compactor_await(struct compactor *compactor, uint64_t number);

void compactor_restart(struct compactor *compactor);
void compactor_stats(struct compactor *compactor, struct store_stats *out);
