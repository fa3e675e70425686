/* frame.h: the checksummed unit in which logs and snapshots are written.
 *
 *   checksum of the rest u64 | payload bytes u32 | continued u32 | payload
 *
 * The checksum is seeded with the file's salt and the frame's offset, so a stale block of the disk
 * never passes for a frame. A bundle is whole commits: one frame, or several if a commit is too
 * large for one, with `continued` 1 in all but the last. */
#pragma once

#include "base/buffer.h"
#include "store/disk.h"

enum { FRAME_HEADER_BYTES = 16 };

#define FRAME_MAX_PAYLOAD_BYTES (32 * MiB)

/* Fills in the header at `frame`, which the payload follows. */
void frame_seal(char *frame, size_t payload_bytes, bool continued, uint64_t salt, uint64_t offset);

/* Appends the payload of the frame at *offset, and moves past it. */
enum status frame_read(const struct disk_file *file, uint64_t salt, uint64_t *offset,
                       struct buffer *bundle, bool *continued);

/* Replaces `bundle` by the one at *offset, and moves past it. After STATUS_DAMAGED, *offset is the
 * bad frame's, and the message lacks the file's name. */
enum status frame_read_bundle(const struct disk_file *file, uint64_t salt, uint64_t *offset,
                              struct buffer *bundle);

/* Moves *offset on to the first sound frame that starts with an operation, or to the file's end. */
enum status frame_find(const struct disk_file *file, uint64_t salt, uint64_t *offset,
                       struct buffer *scratch);
