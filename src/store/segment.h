/* segment.h: one file of the log.
 *
 *   preamble | mark | mark | frames | padding
 *   mark = checksum of the rest u64 | synced bytes u64 | sealed u64
 *
 * After a power cut, blocks that were not synced may have landed in any order, so good frames after
 * a bad one prove nothing, and nor does their absence. Instead, each sync is followed by a mark
 * that says how much is now safe. A bad frame below the mark is damage, and one above it a torn
 * tail. The two marks are written in turn with a sync between, so one is always whole. A sealed
 * mark says that the log goes on in the next segment, which makes the loss of that one plain.
 *
 * Only the last segment may have padding: zeros up to the end of a block. */
#pragma once

#include "store/directory.h"
#include "store/preamble.h"

enum { SEGMENT_HEADER_BYTES = 64 };

struct segment {
    struct disk_file file;
    uint64_t number, salt;
    uint64_t end;          /* of the frames read or written so far */
    uint64_t marked;       /* bytes known to be synced */
    uint64_t held;         /* how far the disk has allocated it, where that is past `end` */
    uint64_t padded;       /* how far the file may have padding, likewise */
    uint64_t cached_bytes; /* before the mark, that a sync leaves in the page cache */
    bool sealed;
    uint32_t format_version;
    unsigned next_mark;
};

/* Writes an empty segment, in place of any that is there. */
enum status segment_create(const struct directory *directory, uint64_t directory_id,
                           uint64_t number);

/* Call disk_close() on its file whatever follows. */
enum status segment_open(struct segment *segment, const struct directory *directory,
                         uint64_t directory_id, uint64_t number, int access);

/* Both of those, into a `segment` that is closed, and locks the file. */
enum status segment_start(struct segment *segment, const struct directory *directory,
                          uint64_t directory_id, uint64_t number);

/* Gives the next bundle, or an empty one at the end. */
enum status segment_read(struct segment *segment, struct buffer *bundle);
uint64_t segment_torn_bytes(const struct segment *segment); /* after the last read */

/* After the last read: cuts a torn tail, and makes all that was read durable. */
enum status segment_resume(struct segment *segment);

/* `frame` has room for a header before its payload. */
enum status segment_append(struct segment *segment, char *frame, size_t payload_bytes,
                           bool continued);

/* Lengthens the file to the end of its last block. A sync that finds a new length must also write
 * the inode or the file system's journal, and wait for that; those that follow now need not. */
void segment_pad(struct segment *segment);

/* Allocates up to `size_bytes` past the end, without lengthening the file. False if the disk has
 * less; one that cannot allocate ahead is taken to have enough. */
bool segment_allocate(struct segment *segment, uint64_t size_bytes);
uint64_t segment_held_bytes(const struct segment *segment);
void segment_release(struct segment *segment);

/* After a write or sync that failed for lack of space, and before the next sync. Fails if the
 * kernel has dropped any of what was not yet synced. */
enum status segment_mend(const struct segment *segment);

/* Each is for the end of a bundle. The mark that segment_sync() leaves is durable after the next.
 */
enum status segment_sync(struct segment *segment);
enum status segment_seal(struct segment *segment);
