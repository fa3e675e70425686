/* stream.h: the bytes of a file, or what a decoder makes of the stream below it.
 *
 * One thread may use a stack of streams at a time. Messages leave the file's name to the caller. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

enum {
    STREAM_WAIT = -1,
    STREAM_AHEAD_BYTES = 128 * KiB,
    STREAM_MIN_ROOM_BYTES = 4, /* for a read: one character in UTF-8 */
};

struct stream;

struct stream_type {
    /* As stream_read(). Sets `is_drained` at the end of the data, or of a member. */
    enum status (*read)(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                        size_t *size_bytes);
    /* Only in a stream of several files: sets `member` for the next, or to NULL after the last. */
    enum status (*next_member)(struct stream *stream);
    void (*close)(struct stream *stream); /* what the type adds; optional */
};

/* The first field of each type's own struct. */
struct stream {
    const struct stream_type *type;
    struct stream *below;
    const char *member;
    const char *compression; /* that it undoes, such as "gzip"; NULL also for an archive */
    bool is_drained, is_compressed;
    bool is_heavy;         /* holds too much memory for several such to be open */
    uint64_t stored_bytes; /* read from files so far, in the lowest stream */
    char *ahead;
    size_t start, end; /* what is unused of `ahead` */
};

/* Puts a zeroed struct of `size_bytes` on top of *top, which may be NULL. NULL without memory. */
void *stream_push(struct stream **top, const struct stream_type *type, size_t size_bytes);
void stream_pop(struct stream **top);

/* Gives what there is, up to `room_bytes`. That may be nothing, even with STREAM_WAIT. */
enum status stream_read(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                        size_t *size_bytes);

/* Reads likewise, but keeps the bytes for stream_ahead() and later reads. */
enum status stream_look_ahead(struct stream *stream, int wait_ms);

static inline struct bytes stream_ahead(const struct stream *stream)
{
    return (struct bytes){stream->ahead + stream->start, stream->end - stream->start};
}

static inline bool stream_has_ended(const struct stream *stream)
{
    return stream->is_drained && stream->start == stream->end;
}

/* "-" is standard input. A wait for input fails once `stop_fd` is readable. */
enum status stream_push_file(struct stream **top, const char *path, int stop_fd);

/* Only a regular file that was opened at its start can. stream_seek() is as lseek(). */
int64_t stream_seek(struct stream *stream, int64_t offset, int whence);
bool stream_can_seek(const struct stream *stream);

/* Part of a file that can seek, for any thread to read, also after its stream is gone. */
struct stream_extent {
    int fd;
    uint64_t offset;
    size_t size_bytes; /* 0 once it is closed */
};

/* The stream goes on from the extent's end. */
enum status stream_skip(struct stream *stream, uint64_t offset, size_t size_bytes,
                        struct stream_extent *out);
void stream_extent_close(struct stream_extent *extent); /* again is fine */

/* Both read *size_bytes, and lower that at the end of the file. */
enum status stream_extent_read(const struct stream_extent *extent, char *to, size_t *size_bytes);
enum status stream_peek(struct stream *stream, uint64_t offset, char *to, size_t *size_bytes);
