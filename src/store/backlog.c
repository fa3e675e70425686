/* backlog.c: two bundles, and a queue of commits behind them. */
#include "store/backlog.h"

#include <stdlib.h>
#include <utlist.h>

#include "store/frame.h"

struct waiting_commit {
    struct buffer commit;
    size_t copied_bytes;
    struct waiting_commit *prev, *next;
};

enum status backlog_init(struct backlog *backlog)
{
    *backlog = (struct backlog){.filling.frame = malloc(FRAME_HEADER_BYTES + BUNDLE_BYTES),
                                .taken.frame = malloc(FRAME_HEADER_BYTES + BUNDLE_BYTES)};
    return backlog->filling.frame && backlog->taken.frame ? STATUS_OK : fail_no_memory();
}

void backlog_tidy(struct backlog *backlog)
{
    while (backlog->spent) {
        struct waiting_commit *spent = backlog->spent;
        backlog->spent = spent->next;
        buffer_free(&spent->commit);
        free(spent);
    }
}

void backlog_free(struct backlog *backlog)
{
    backlog_tidy(backlog);
    backlog->spent = backlog->waiting;
    backlog_tidy(backlog);
    free(backlog->filling.frame);
    free(backlog->taken.frame);
}

static void copy_in(struct open_frame *bundle, const char *from, size_t size)
{
    memcpy(bundle->frame + FRAME_HEADER_BYTES + bundle->payload_bytes, from, size);
    bundle->payload_bytes += size;
}

/* A commit is split only if it is larger than a bundle, since a sync must fall between two. */
static void refill(struct backlog *backlog)
{
    struct open_frame *bundle = &backlog->filling;
    while (backlog->waiting) {
        struct waiting_commit *first = backlog->waiting;
        size_t left_bytes = first->commit.size - first->copied_bytes;
        size_t size = min_u64(left_bytes, BUNDLE_BYTES);
        if (bundle->payload_bytes + size > BUNDLE_BYTES)
            return;
        copy_in(bundle, first->commit.data + first->copied_bytes, size);
        first->copied_bytes += size;
        bundle->continued = size < left_bytes;
        if (bundle->continued)
            return;
        DL_DELETE(backlog->waiting, first);
        LL_PREPEND(backlog->spent, first);
    }
}

bool backlog_add(struct backlog *backlog, struct buffer *commit)
{
    struct open_frame *bundle = &backlog->filling;
    if (!backlog->waiting && bundle->payload_bytes + commit->size <= BUNDLE_BYTES) {
        copy_in(bundle, commit->data, commit->size);
        return true;
    }
    struct waiting_commit *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return false;
    *waiting = (struct waiting_commit){.commit = *commit};
    *commit = (struct buffer){.budget = commit->budget};
    DL_APPEND(backlog->waiting, waiting);
    if (bundle->payload_bytes == 0) /* so it is larger than a bundle, and none will be spent */
        refill(backlog);
    return true;
}

void backlog_take(struct backlog *backlog)
{
    struct open_frame empty = {.frame = backlog->taken.frame};
    backlog->taken = backlog->filling;
    backlog->filling = empty;
    refill(backlog);
}
