/* base_spool.h: sequences in, their k-mers' digests out, at a byte a base of temporary space.
 *
 * Repeats stay, so it is for a filter that ignores them. Their number is found from a sample. The
 * file is as a spool's (spool.h). One thread makes the calls, in the order below. */
#pragma once

#include "base/buffer.h"
#include "cli/spool.h"
#include "filter/keys/keys.h"
#include "store/disk.h"

/* Set the first two fields and file.fd = -1, and zero the rest. */
struct base_spool {
    const char *beside_path;
    struct key_format format;
    struct disk_file file;
    struct buffer text;

    uint64_t n_keys;
    uint64_t n_distinct; /* or fewer, if it is not exact */
    bool is_exact;
};

void base_spool_free(struct base_spool *spool);

enum status base_spool_add(struct base_spool *spool, const struct keys *records);

/* Sets the counts, on all cores. Where a sample cannot tell whether the keys fit a `capacity` other
 * than 0, it counts exactly, which takes 8 bytes a key of temporary space. */
enum status base_spool_count(struct base_spool *spool, uint64_t capacity);

enum status base_spool_visit(const struct base_spool *spool, digests_fn *visit, void *context);
