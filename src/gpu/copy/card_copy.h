/* card_copy.h: one filter's tables as the card sees them, and the lines in which the copies lag.
 *
 * A writer marks lines under the filter's write lock. Under its read lock, one other thread takes
 * the marks: the launcher while the copy is live, else the placer.
 *
 * A changed line has its bit set in its table's bitmap, and is listed too while the list has room.
 * The launcher sends the list ahead of the next lookup. Once the list overflows, the copy is no
 * longer live, and the placer uploads the bitmaps.
 *
 * A write to a managed table drops the card's copy of a page, and a kernel would fault to get it
 * back. So there the first line of each changed range is marked, and sending it is a prefetch.
 *
 * Nothing here waits for the card while it holds the filter's lock. */
#pragma once

#include "gpu/copy/plan.h"
#include "gpu/device/card_queue.h"
#include "gpu/device/managed.h"

enum {
    RANGE_LINES = 1024, /* 64 KiB: the card's big page, and the largest that hosts have */
    /* Each costs the launcher a call into the driver. For more, the CPU answers sooner. */
    MAX_LISTED_RANGES = 32,
};

enum table_home { HOME_COPY, HOME_MANAGED, HOME_PINNED };

struct card_table {
    struct layer layer;
    struct sieve sieve; /* with a fold of 0, the size of the whole layer */
    enum table_home home;
    char *address; /* NULL until card_copy_allocate() */
    bool verified;
    bool managed;         /* `address` is managed memory, or is meant to be */
    struct layer vacated; /* during a move, with the table that the layer had */

    /* For all but pinned tables. */
    uint64_t *marks;     /* a bit for each of the card's lines */
    uint64_t n_unlisted; /* marks that found no room in the list */
    bool all_marked;     /* every line counts as changed, so writers do not bother */
    bool upload_all;     /* the same, for the upload in progress */
};

struct card_copy {
    struct filter *filter;
    struct rwlock *lock;
    struct card *card;
    struct managed *managed;
    enum gpu_memory memory;

    struct card_table *tables;
    size_t n_tables;
    struct table_view *views; /* on the card */
    bool sieved;              /* some table is a sieve */
    bool in_place;            /* kernels read some table that the host writes */
    bool fell_back;           /* some copy was refused managed memory, and the log has said so */

    uint64_t *listed; /* see card_copy_line_id() */
    size_t n_listed, max_listed, n_listed_ranges;
    bool overflowed;
    uint64_t n_writes;

    _Atomic bool has_moved;   /* for good: some table went into managed memory */
    _Atomic bool moving;      /* the host has yet to fetch its pages */
    _Atomic bool live;        /* the card's tables and the list together are the filter */
    _Atomic bool changed;     /* the list is not empty */
    _Atomic unsigned n_users; /* launches that may be reading the tables */
};

enum { LINE_ID_BITS = 56 };

static inline uint64_t card_copy_line_id(size_t table_index, uint64_t line)
{
    return (uint64_t)table_index << LINE_ID_BITS | line;
}

/* ---- Tables: copy.c ---- */

/* A user may read the fields that only the placer changes. False if the copy is not live. */
bool card_copy_enter(struct card_copy *copy);
void card_copy_leave(struct card_copy *copy);
void card_copy_withdraw(struct card_copy *copy); /* ends its being live, and waits for its users */

/* With the read lock: the layers that need card memory of their own. */
size_t card_copy_copied_layers(const struct card_copy *copy, struct layer *layers);

/* Withdraws the copy and gives it a table for each present layer, or none at LEVEL_NONE or on
 * failure. Tables that it already has in the right form are kept, and the others are freed. */
enum status card_copy_reshape(struct card_copy *copy, enum card_level level);

/* Finds memory for the new tables. STATUS_NO_MEMORY is no fault of the card's. Here and below,
 * `stop` ends long work early, and the copy must then not go live. */
enum status card_copy_allocate(struct card_copy *copy, struct card_queue *queue,
                               const _Atomic bool *stop);

struct table_view card_copy_view(const struct card_table *table);

/* With the lock: whether the card's tables and the list together are the filter. */
bool card_copy_is_current(const struct card_copy *copy);

/* ---- Changed lines: marks.c ---- */

void card_copy_mark(struct card_copy *copy, struct bytes effects); /* with the write lock */

/* Without the lock: whether kernels may have seen part of a write, since n_writes was as given. */
bool card_copy_was_disturbed(const struct card_copy *copy, uint64_t n_writes);

/* With the read lock: what the card's lines should hold. */
void card_copy_read_lines(const struct card_table *table, uint64_t first_line, size_t n_lines,
                          void *out);

/* With the read lock: append to the queue's patch, which must have room. */
void card_copy_gather(const struct card_copy *copy, const uint64_t *line_ids, size_t n_lines,
                      struct card_queue *queue);
void card_copy_take_list(struct card_copy *copy, struct card_queue *queue);

/* ---- The placer's work on a withdrawn copy ---- */

/* upload.c: sends every marked line, on several threads if there are many. Writes go on meanwhile
 * and start a new list. */
enum status card_copy_upload(struct card_copy *copy, struct card_queue *queue,
                             const _Atomic bool *stop);

/* verify.c: sends the list, and holds new tables to the host's answers. STATUS_BUSY if the copy
 * is not current, or writes got in the way. */
enum status card_copy_verify(struct card_copy *copy, struct card_queue *queue);

/* move.c: copies in managed memory become the filter's own tables. A move begins with the write
 * lock, and only if the copies lack no line. If it began, end it without the lock, live or not. */
bool card_copy_can_move(const struct card_copy *copy);
bool card_copy_begin_move(struct card_copy *copy);
enum status card_copy_end_move(struct card_copy *copy, struct card_queue *queue,
                               const _Atomic bool *stop);
