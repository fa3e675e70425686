/* backlog.h: the commits that wait for the log's thread. The caller locks.
 *
 * Commits are copied into a bundle. One that does not fit waits in its own memory, so that nobody
 * waits for the disk to make room. */
#pragma once

#include "base/buffer.h"

#define BUNDLE_BYTES (12 * MiB)

struct open_frame {
    char *frame; /* a header's room, then the payload; pages that were never needed are untouched */
    size_t payload_bytes;
    bool continued; /* it ends within a commit */
};

struct backlog {
    struct open_frame filling; /* empty only if nothing waits */
    struct open_frame taken;
    struct waiting_commit *waiting, *spent;
};

enum status backlog_init(struct backlog *backlog); /* call backlog_free() whatever follows */
void backlog_free(struct backlog *backlog);

/* May take the commit's memory and leave it empty. False if it must be tried again. */
bool backlog_add(struct backlog *backlog, struct buffer *commit);

/* Makes the next bundle `taken`, in place of the last. Only the taker may touch `taken` and call
 * backlog_tidy(), which frees the commits that are done with, and it needs no lock for either. */
void backlog_take(struct backlog *backlog);
void backlog_tidy(struct backlog *backlog);
