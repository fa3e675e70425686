/* room.c: how much the log allocates ahead, and who may use it. */
#include "store/room.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/log.h"
#include "store/state.h"

#define OWN_COMMIT_BYTES (4 * MiB)
#define MAX_RESERVE_BYTES MiB /* or a 32nd of a small disk */
#define MIN_RESERVE_BYTES (32 * KiB)
#define FRAMING_BYTES KiB /* for the headers of the frames that are not yet written */

/* In reserves. */
enum { BALLAST = 2, FULL_BELOW = 3, MIN_AHEAD = 4, MAX_AHEAD = 32 };

static _Thread_local enum room_use thread_use;

enum room_use room_use(enum room_use use)
{
    enum room_use before = thread_use;
    thread_use = use;
    return before;
}

uint64_t room_left_bytes(const struct room *room)
{
    uint64_t appended = *room->appended, limit = room->limit;
    return limit - min_u64(appended, limit);
}

bool room_is_full(const struct room *room)
{
    return room_left_bytes(room) < FULL_BELOW * room->reserve_bytes;
}

enum status room_fail_full(const struct room *room)
{
    errno = ENOSPC;
    return fail_errno("the log in %s has no room", room->directory->path);
}

/* A commit is appended before its charge is given back, so the charges are read first. */
static enum status approve(struct budget *commits)
{
    struct room *room = (struct room *)commits;
    uint64_t needed_bytes = commits->used_bytes + FRAMING_BYTES;
    if (thread_use != ROOM_FOR_DROPS)
        needed_bytes +=
            room->promised_bytes + room->reserve_bytes / (thread_use == ROOM_FOR_TURNS ? 2 : 1);
    if (thread_use == ROOM_PROMISED ? room->limit > 0 : needed_bytes <= room_left_bytes(room))
        return STATUS_OK;
    room->on_refusal(room);
    return room_fail_full(room);
}

uint64_t store_room_bytes(struct store *store)
{
    if (store_enter(store) != STATUS_OK)
        return 0;
    uint64_t left_bytes = room_left_bytes(&store->room);
    store_leave(store);
    return left_bytes;
}

struct budget *store_commit_budget(struct store *store)
{
    return &store->room.commits;
}

enum status store_promise_room(struct store *store, uint64_t size_bytes)
{
    store->room.promised_bytes += size_bytes;
    enum status status = approve(&store->room.commits);
    if (status == STATUS_OK)
        thread_use = ROOM_PROMISED;
    else
        store->room.promised_bytes -= size_bytes;
    return status;
}

void store_use_room(struct store *store, uint64_t size_bytes, bool is_last)
{
    store->room.promised_bytes -= size_bytes;
    if (is_last)
        thread_use = ROOM_FOR_WRITES;
}

void room_init(struct room *room, const struct directory *directory,
               const _Atomic uint64_t *appended, struct budget *memory)
{
    *room = (struct room){
        .commits = {.limit_bytes = memory ? OWN_COMMIT_BYTES : UINT64_MAX,
                    .overflow = memory,
                    .approve = approve},
        .directory = directory,
        .appended = appended,
    };
}

struct disk_size {
    uint64_t total_bytes, free_bytes;
};

/* A disk that does not say is taken to be large. */
static struct disk_size measure(const struct segment *segment)
{
    struct statvfs disk;
    if (fstatvfs(segment->file.fd, &disk) < 0 || disk.f_blocks == 0)
        return (struct disk_size){UINT64_MAX / 4, UINT64_MAX / 4};
    return (struct disk_size){disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize};
}

/* A log that has seen little keeps little from the rest of the disk. */
static void plan(struct room *room, uint64_t disk_bytes, uint64_t position)
{
    uint64_t reserve_bytes =
        max_u64(min_u64(disk_bytes / 32, MAX_RESERVE_BYTES), MIN_RESERVE_BYTES);
    uint64_t least_bytes = MIN_AHEAD * reserve_bytes;
    uint64_t most_bytes = max_u64(min_u64(MAX_AHEAD * reserve_bytes, disk_bytes / 8), least_bytes);
    room->reserve_bytes = reserve_bytes;
    room->ahead_bytes = min_u64(least_bytes + 4 * (position - room->first_position), most_bytes);
}

static void report(struct room *room)
{
    bool is_full = room_is_full(room);
    if (is_full && !room->was_full)
        log_warning("the disk under %s is full: writes are refused until there is space",
                    room->directory->path);
    if (!is_full && room->was_full)
        log_info("the disk under %s has space again", room->directory->path);
    room->was_full = is_full;
}

static bool take_ballast(struct room *room)
{
    if (!room->has_ballast)
        room->has_ballast = fallocate(room->directory->lock_fd, FALLOC_FL_KEEP_SIZE, 0,
                                      (off_t)(BALLAST * room->reserve_bytes)) == 0 ||
                            !disk_was_full(STATUS_IO);
    return room->has_ballast;
}

static void free_ballast(struct room *room)
{
    room->has_ballast = ftruncate(room->directory->lock_fd, 0) != 0;
}

/* A quota shows only in a refusal to allocate. */
void room_look(struct room *room, struct segment *segment, uint64_t position)
{
    plan(room, measure(segment).total_bytes, position);
    bool fits = segment_allocate(segment, room->reserve_bytes) && !room->lent &&
                take_ballast(room) && segment_allocate(segment, room->ahead_bytes);
    room->free_bytes = fits ? measure(segment).free_bytes : 0;
    room->limit = position + segment_held_bytes(segment) + room->free_bytes;
    room->look_offset = segment->end + room->ahead_bytes / 4;
    if (!room->lent)
        report(room);
}

void room_lend(struct room *room, struct segment *segment, uint64_t position)
{
    room_look(room, segment, position);
    room->lent = room->free_bytes < BALLAST * room->reserve_bytes;
    if (!room->lent)
        return;
    room_look(room, segment, position);
    free_ballast(room);
}

bool room_move(struct room *room, const struct segment *from, struct segment *to, uint64_t position)
{
    room->look_offset = 0;
    if (segment_allocate(to, segment_held_bytes(from)))
        return true;
    room->limit = position + segment_held_bytes(to);
    uint64_t needed_bytes = room->commits.used_bytes + room->promised_bytes + room->reserve_bytes;
    if (needed_bytes <= room_left_bytes(room))
        return true;
    segment_release(to);
    return false;
}

void room_run_out(struct room *room)
{
    room->limit = room->look_offset = 0;
    free_ballast(room);
}

void room_close(struct room *room, struct segment *segment)
{
    if (room->free_bytes <= room->ahead_bytes)
        return;
    segment_release(segment);
    free_ballast(room);
}
