/* compactor.h: the thread that takes snapshots, when asked and when one pays for itself.
 *
 * Any thread may call. store.h has the calls for the store's user. */
#pragma once

#include "store/snapshot.h"

/* A ticket is this plus a snapshot's number. Those are given as snapshots begin, and a later one
 * that is published serves as well. */
#define FIRST_TICKET (UINT64_C(1) << 63)

/* Sets the store's compactor, for free(), or starts a stopped one again. `head` is the snapshot on
 * disk, and `file_bytes` all filter files. */
enum status compactor_start(struct store *store, uint64_t min_log_bytes,
                            const struct snapshot_head *head, uint64_t file_bytes);
void compactor_stop(struct compactor *compactor); /* NULL is fine */

/* After each append. Takes no lock unless there is something to do. */
void compactor_note_commit(struct compactor *compactor, bool drops, uint64_t position);

enum durability compactor_outcome(struct compactor *compactor, uint64_t ticket);
void compactor_stats(struct compactor *compactor, struct store_stats *out);
