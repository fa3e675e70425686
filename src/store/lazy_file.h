/* lazy_file.h: a read-only filter whose tables stay in its file until lookups need them.
 *
 * Pieces are copied and checked, not mapped: a mapped page would follow a file that is overwritten
 * in place, after its check. Any thread may call, and so may a forked child. These calls block. */
#pragma once

#include "base/rwlock.h"
#include "filter/filter.h"

struct lazy_file;

/* On STATUS_OK the caller owns both, and reads nothing once it has freed the filter. The filter
 * takes no writes but a window's turns, and answers rightly only for keys that were read. */
enum status lazy_file_open(const char *path, struct filter_memory memory, bool reads_all,
                           struct filter **filter, struct lazy_file **out);
void lazy_file_close(struct lazy_file *file); /* NULL is fine */

bool lazy_file_is_whole(const struct lazy_file *file);

/* For more keys than this, it is faster to read everything. */
size_t lazy_file_max_keys(const struct lazy_file *file);

/* Read what lookups of these keys need, or all, as the file was when it was opened. `lock` is the
 * filter's, which the caller does not hold. They take it for writing if anything is missing. */
enum status lazy_file_read(struct lazy_file *file, struct rwlock *lock, const uint64_t *digests,
                           size_t n_keys);
enum status lazy_file_read_all(struct lazy_file *file, struct rwlock *lock);
