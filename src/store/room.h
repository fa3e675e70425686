/* room.h: the log's room on the disk, secured before anything changes.
 *
 * The log's thread allocates room ahead of its file's end. A commit's buffer is charged to a budget
 * that refuses what that room and the free disk cannot hold, and each change makes room for its
 * commit first. So a full disk refuses a write before it has done anything. The last of the room
 * is a reserve for drops, and the lock file holds some more for the snapshot that follows them:
 * those two are the way out. Windows that turn may use half of the reserve, since they shrink. */
#pragma once

#include "store/segment.h"
#include "store/store.h"

struct room {
    struct budget commits; /* every commit that is being made, or waits in its own memory */
    const struct directory *directory;
    const _Atomic uint64_t *appended; /* the log's position */
    _Atomic uint64_t limit;           /* the position up to which it fits; 0 while it is stuck */
    _Atomic uint64_t promised_bytes, reserve_bytes, ahead_bytes;
    void (*on_refusal)(struct room *room); /* may ask for room_look() */

    /* The log's thread's own. */
    uint64_t first_position, free_bytes;
    uint64_t look_offset; /* call room_look() when the segment's end passes this */
    bool has_ballast, lent, was_full;
};

/* Commits past a few MiB are charged to `memory` too, unless it is NULL. Borrows its arguments. */
void room_init(struct room *room, const struct directory *directory,
               const _Atomic uint64_t *appended, struct budget *memory);

/* ---- Any thread ---- */

uint64_t room_left_bytes(const struct room *room);
bool room_is_full(const struct room *room); /* writes are refused, or soon will be */
enum status room_fail_full(const struct room *room);

/* ---- The log's thread. `position` is that of the segment's end. ---- */

/* Allocates ahead, and sets the limit. */
void room_look(struct room *room, struct segment *segment, uint64_t position);

/* If the disk has nothing else for a snapshot, frees what was kept for that, and takes no more for
 * the log until `lent` is cleared. */
void room_lend(struct room *room, struct segment *segment, uint64_t position);

/* Gives the next segment its room while the present one still has its own, since others may take
 * what is let go. False if the log must stay where it is. Call room_look() next in either case. */
bool room_move(struct room *room, const struct segment *from, struct segment *to,
               uint64_t position);

/* The disk ran out all the same. Refuses everything until the next look, and frees what it can. */
void room_run_out(struct room *room);

/* At a stop. On a disk that is nearly full, the room is kept for the next start. */
void room_close(struct room *room, struct segment *segment);
