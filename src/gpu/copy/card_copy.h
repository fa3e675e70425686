/* card_copy.h: one filter's tables as the card sees them.
 *
 *             reshape          allocate            upload, verify, go_live
 *    EMPTY ------------> BARE ----------> BEHIND ---------------------------> LIVE <--+
 *      ^                  ^                 ^                                  | |    |
 *      |                  |                 +----------------------------------+ +----+
 *      |                  |                  withdraw; or a writer overflows    a writer lists
 *      |                  |                  the list, or changes the layers    lines, and the
 *      +------------------+-- reshape, from any state                           launcher sends them
 *
 *    EMPTY   n_tables == 0   nothing is on the card
 *    BARE    !views          there is a table for each layer, but some have no memory
 *    BEHIND  !live           the tables may lack lines that are not listed
 *    LIVE    live            the tables and the list together are the filter
 *
 * The placer takes each step that names no other thread, except that a filter's owner makes the
 * last reshape. Only a LIVE copy gets kernels, between enter and leave; otherwise the CPU answers.
 * Just before going live, the placer may also move the filter into the copy's managed tables.
 *
 * Nothing here waits for the card while it holds the filter's lock. */
#pragma once

#include "base/rwlock.h"
#include "gpu/copy/dirty_lines.h"
#include "gpu/copy/guests.h"
#include "gpu/copy/plan.h"

/* Only card_copy.c changes these, but for `leaving`; and only dirty_lines.c changes `dirty`. */
struct card_copy {
    /* Borrowed, and fixed. */
    struct filter *filter;
    struct rwlock *lock;
    struct card *card;

    /* The placer's. A launch may read them once it has entered. */
    struct card_table *tables;
    size_t n_tables;
    struct table_view *views; /* on the card */
    bool sieved;              /* some table is a sieve */
    bool in_place;            /* kernels read some table that the host writes */
    bool fell_back;           /* some table was refused managed memory, and the log has said so */

    /* Writers', under the filter's lock. */
    struct dirty_lines dirty;
    uint64_t n_writes, newest_serial;
    size_t n_layers;

    _Atomic bool live;
    _Atomic bool leaving;     /* set by the filter's owner, to end long work early */
    _Atomic bool has_moved;   /* for good: some table went into managed memory */
    _Atomic bool moving;      /* the host has yet to fetch its pages */
    _Atomic unsigned n_users; /* launches that may be reading the tables */
    struct guests guests;     /* those on callers' streams, which come as users and stay on */
};

/* ---- For writers, one at a time, with the write lock ---- */

bool card_copy_note_layers(struct card_copy *copy); /* returns whether they have changed */
void card_copy_note_effects(struct card_copy *copy, struct bytes effects);

/* ---- For launches ---- */

bool card_copy_enter(struct card_copy *copy); /* false if the copy is not live */
void card_copy_leave(struct card_copy *copy);

/* Without the lock: whether kernels may have seen part of a write, since n_writes was as given. */
bool card_copy_was_disturbed(const struct card_copy *copy, uint64_t n_writes);

/* ---- For the placer ---- */

void card_copy_withdraw(struct card_copy *copy); /* waits for its users and guests */

/* Withdraws the copy and gives it a table for each present layer, or none at LEVEL_NONE, which
 * cannot fail and must follow any failure. Tables that are already in the right form are kept. */
enum status card_copy_reshape(struct card_copy *copy, enum card_level level, uint64_t room_bytes);

/* Finds memory for the new tables. STATUS_NO_MEMORY is no fault of the card's. */
enum status card_copy_allocate(struct card_copy *copy, struct card_queue *queue);

/* Without the lock. An upload sends all dirty lines of a withdrawn copy, while writes go on and
 * start a new list. Verifying sends that list, and holds new tables to the host's answers: it gives
 * STATUS_BUSY if the copy is not current, or writes got in the way. */
enum status upload_copy(struct card_copy *copy, struct card_queue *queue);
enum status verify_copy(struct card_copy *copy, struct card_queue *queue);

/* With the lock: the layers that need card memory of their own; whether the card's tables and the
 * list together are the filter; and going live, if they are. */
size_t card_copy_copied_layers(const struct card_copy *copy, struct layer *layers);
bool card_copy_is_current(const struct card_copy *copy);
void card_copy_go_live(struct card_copy *copy);

/* In a move, copies in managed memory become the filter's own tables. It begins with the write
 * lock, and only if the copies lack no line. If it began, end it without the lock, live or not. */
bool card_copy_can_move(const struct card_copy *copy);
bool card_copy_begin_move(struct card_copy *copy);
enum status card_copy_end_move(struct card_copy *copy, struct card_queue *queue);
