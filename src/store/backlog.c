/* backlog.c: two batches, and a queue of records behind them. */
#include "store/backlog.h"

#include <stdlib.h>
#include <utlist.h>

#include "store/frame.h"

struct waiting_record {
    struct buffer record;
    size_t copied_bytes;
    struct waiting_record *prev, *next;
};

enum status backlog_init(struct backlog *backlog)
{
    *backlog = (struct backlog){.filling.frame = malloc(FRAME_HEADER_BYTES + BATCH_BYTES),
                                .taken.frame = malloc(FRAME_HEADER_BYTES + BATCH_BYTES)};
    return backlog->filling.frame && backlog->taken.frame ? STATUS_OK : fail_no_memory();
}

void backlog_tidy(struct backlog *backlog)
{
    while (backlog->spent) {
        struct waiting_record *spent = backlog->spent;
        backlog->spent = spent->next;
        buffer_free(&spent->record);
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

static void copy_in(struct batch *batch, const char *from, size_t size)
{
    memcpy(batch->frame + FRAME_HEADER_BYTES + batch->payload_bytes, from, size);
    batch->payload_bytes += size;
}

/* A record is split only if it is larger than a batch, since a sync must fall between two. */
static void refill(struct backlog *backlog)
{
    struct batch *batch = &backlog->filling;
    while (backlog->waiting) {
        struct waiting_record *first = backlog->waiting;
        size_t left_bytes = first->record.size - first->copied_bytes;
        size_t size = min_u64(left_bytes, BATCH_BYTES);
        if (batch->payload_bytes + size > BATCH_BYTES)
            return;
        copy_in(batch, first->record.data + first->copied_bytes, size);
        first->copied_bytes += size;
        batch->continued = size < left_bytes;
        if (batch->continued)
            return;
        DL_DELETE(backlog->waiting, first);
        LL_PREPEND(backlog->spent, first);
    }
}

bool backlog_add(struct backlog *backlog, struct buffer *record)
{
    struct batch *batch = &backlog->filling;
    if (!backlog->waiting && batch->payload_bytes + record->size <= BATCH_BYTES) {
        copy_in(batch, record->data, record->size);
        return true;
    }
    struct waiting_record *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return false;
    *waiting = (struct waiting_record){.record = *record};
    *record = (struct buffer){.budget = record->budget};
    DL_APPEND(backlog->waiting, waiting);
    if (batch->payload_bytes == 0) /* so it is larger than a batch, and none will be spent */
        refill(backlog);
    return true;
}

void backlog_take(struct backlog *backlog)
{
    struct batch empty = {.frame = backlog->taken.frame};
    backlog->taken = backlog->filling;
    backlog->filling = empty;
    refill(backlog);
}
