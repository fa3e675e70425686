/* backup.h: the data directory as it was at one position of the log, kept for a reader to copy.
 *
 * That is the snapshot file, the log up to the position, and the filter files that those two name.
 * None of their bytes changes later, so a backup only has to put off their deletion. It takes no
 * filter's lock, and what it keeps does not grow with later writes. Any thread may call. */
#pragma once

#include "store/state.h"

#define BACKUP_BLOCK_BYTES MiB

enum { MAX_BACKUPS = 16 }; /* one more ends the one that has been idle the longest */

/* The words for the files in FD.BACKUP READ. */
static const char *const backup_roles[] = {
    [ROLE_SNAPSHOT] = "SNAPSHOT", [ROLE_LOG] = "LOG", [ROLE_FILTER] = "FILTER"};

struct backup_extent {
    uint64_t id; /* below 2^53 */
    uint64_t first_segment, last_segment;
};

/* Blocks until every commit so far is synced. It is in compactor.c, whose thread tends backups. */
enum status store_begin_backup(struct store *store, struct backup_extent *out);

/* Blocks while it appends BACKUP_BLOCK_BYTES of a file, or the rest of it. STATUS_BUSY once the
 * backup has ended. */
enum status backup_read(struct store *store, uint64_t id, enum file_role role, uint64_t number,
                        uint64_t offset, struct buffer *out);

void backup_end(struct store *store, uint64_t id);

/* ---- For src/store ---- */

enum status backup_begin(struct store *store, struct backup_extent *out);

/* For files_in_use.spares, with the store as its context. */
bool backups_spare(void *context, enum file_role role, uint64_t number);

/* Ends those that are idle by `now_ms` of filter_clock_ms(), and those that keep files from a disk
 * that is short. Then deletes what none needs. Returns whether any are left. */
bool backups_tend(struct store *store, int64_t now_ms, bool disk_is_short);
