/* replay.h: the filters that a run of operations leaves. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "store/directory.h"
#include "store/operation.h"

struct replayed {
    struct stored stored;
    struct buffer name;
    int64_t expires_at_ms;
    struct filter *filter; /* set it to NULL to take it */
    uint64_t includes;     /* all effects before this position */
    UT_hash_handle hh;
};

/* Start with all but the first two zero. */
struct replay {
    const struct directory *directory;
    struct filter_memory memory;
    struct snapshot_head head;
    struct replayed *filters;   /* by id; hh.next walks them */
    uint64_t highest_number;    /* of any id or filter file */
    struct buffer file_numbers; /* of uint64_t: every filter file that was read */
    uint64_t file_bytes;        /* their total size */
    bool file_failed;           /* the last failure was in one of them, and names it */
};

enum status replay_apply(struct replay *replay, const struct operation *operation,
                         uint64_t position);

/* As disk_blame_at() for a failure of replay_apply(), unless another file is to blame. */
enum status replay_blame(const struct replay *replay, const struct disk_file *file, uint64_t offset,
                         enum status status);

void replay_free(struct replay *replay);
