/* recovery.h: reading a data directory back into filters. It changes nothing on disk. */
#pragma once

#include "store/replay.h"
#include "store/segment.h"
#include "store/trail.h"

struct recovery {
    struct replay replay;
    struct segment segment; /* the last one, read to its end */
    uint64_t position;      /* of that end */
    uint64_t torn_bytes;    /* what follows it in the file */
    struct buffer spots;    /* for trail_begin() */
    bool has_head;
    bool log_is_broken; /* a salvage found that it cannot be added to */
};

/* Whether anything was ever written to the directory. It reads no file. */
enum status recovery_was_used(const struct directory *directory, bool *out);

/* STATUS_NOT_FOUND if the directory has never held any data. Call recovery_free() whatever
 * follows. */
enum status recovery_read(struct recovery *recovery, const struct directory *directory,
                          struct filter_memory memory, bool salvages);
/* The same, but it only lists the filters: it loads none, and opens no filter file. */
enum status recovery_list(struct recovery *recovery, const struct directory *directory);
void recovery_free(struct recovery *recovery);
