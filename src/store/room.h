/* room.h: the log's room on the disk, secured before anything changes.
 *
 * The log's thread allocates room ahead of its file's end. A record's buffer is charged to a budget
 * that refuses what that room and the free disk cannot hold, and each change makes room for its
 * record first. So a full disk refuses a write before it has done anything. The last of the room
 * is a reserve for drops, which are the way out. */
#pragma once

#include "store/segment.h"

struct room {
    struct budget records; /* every record that is being made, or waits in its own memory */
    const char *path;
    const _Atomic uint64_t *appended; /* the log's position */
    _Atomic uint64_t limit;           /* the position up to which it fits; 0 while it is stuck */
    _Atomic uint64_t promised_bytes, reserve_bytes, ahead_bytes;
    void (*on_refusal)(struct room *room); /* may ask for room_look() */

    /* The log's thread's own. */
    uint64_t first_position, free_bytes;
    uint64_t look_offset; /* call room_look() when the segment's end passes this */
    bool lent, was_full;
};

/* Records past a few MiB are charged to `memory` too, unless that is NULL. Borrows its arguments.
 */
void room_init(struct room *room, const char *path, const _Atomic uint64_t *appended,
               struct budget *memory);

/* ---- Any thread ---- */

uint64_t room_left_bytes(const struct room *room);
bool room_is_full(const struct room *room); /* writes are refused, or soon will be */
enum status room_fail_full(const struct room *room);

/* Says what this thread's records are for from now on, and returns what they were for. */
enum room_use { ROOM_FOR_WRITES, ROOM_FOR_DROPS, ROOM_PROMISED };
enum room_use room_use(enum room_use use);

/* Keeps room from others, for records that this thread makes as ROOM_PROMISED. */
enum status room_promise(struct room *room, uint64_t size_bytes);
void room_end_promise(struct room *room, uint64_t size_bytes);

/* ---- The log's thread. `position` is that of the segment's end. ---- */

/* Allocates ahead, and sets the limit. While the room is lent, writes get none. */
void room_look(struct room *room, struct segment *segment, uint64_t position);

/* If the disk has nothing else for a snapshot, gives up most of what is allocated, until `lent` is
 * cleared. */
void room_lend(struct room *room, struct segment *segment, uint64_t position);
