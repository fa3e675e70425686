/* recovery.h: reading a data directory back into filters. It changes nothing on disk. */
#pragma once

#include "store/replay.h"
#include "store/segment.h"

struct recovery {
    struct replay replay;
    struct segment segment; /* the last one, read to its end */
    uint64_t position;      /* of that end */
    uint64_t torn_bytes;    /* what follows it in the file */
};

/* STATUS_NOT_FOUND if the directory has never held any data. `access` is for the last segment. Call
 * recovery_free() whatever follows. */
enum status recovery_read(struct recovery *recovery, const struct directory *directory,
                          struct filter_memory memory, int access);
void recovery_free(struct recovery *recovery);
