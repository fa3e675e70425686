/* dirty_lines.h: the lines in which a card copy's tables lag the host's.
 *
 * A dirty line has its bit set in its table's bitmap, and is listed too while the list has room.
 * The launcher sends the list ahead of the next lookup. Once it overflows, only an upload will do.
 *
 * A write to a managed table drops the card's copy of a page, and a kernel would fault to get it
 * back. So there the first line of each changed range is dirty, and sending it is a prefetch.
 *
 * A writer notes lines under the filter's write lock. All else needs its read lock, and is for one
 * other thread: the launcher while the copy is live, else the placer. */
#pragma once

#include "gpu/copy/card_table.h"

enum {
    RANGE_LINES = 1024, /* 64 KiB: the card's big page, and the largest that hosts have */
    /* Each costs the launcher a call into the driver. For more, the CPU answers sooner. */
    MAX_LISTED_RANGES = 32,
};

struct dirty_lines {
    struct card_table *tables; /* borrowed */
    size_t n_tables;
    uint64_t *listed;
    size_t n_listed, max_listed, n_listed_ranges;
    bool overflowed;
    _Atomic bool any_listed; /* may be read without the lock */
};

/* Starts over, overflowed, with other tables. With none it cannot fail, and holds no memory. */
enum status dirty_lines_reset(struct dirty_lines *dirty, struct card_table *tables,
                              size_t n_tables);

void dirty_lines_note(struct dirty_lines *dirty, const struct filter *filter, struct bytes effects);

/* Moves the list into the queue's patch. False if that has no room for it. */
bool dirty_lines_take_list(struct dirty_lines *dirty, struct card_queue *queue);

/* Starts a new list, and returns about how many lines are dirty. */
uint64_t dirty_lines_begin_upload(struct dirty_lines *dirty);

/* Then these are moved into the patch, from `line` up to `end_line` or until it is full. Returns
 * the line to go on from. Several threads may take lines that share no range. */
uint64_t dirty_lines_take_span(struct dirty_lines *dirty, size_t table_index, uint64_t line,
                               uint64_t end_line, struct card_queue *queue);
