/* stream.c: what all streams share, and reading a file without waiting longer than asked. */
#include "input/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

void *stream_push(struct stream **top, const struct stream_type *type, size_t size_bytes)
{
    struct stream *stream = malloc(size_bytes + STREAM_AHEAD_BYTES);
    if (!stream)
        return NULL;
    memset(stream, 0, size_bytes);
    *stream = (struct stream){.type = type, .below = *top, .ahead = (char *)stream + size_bytes};
    *top = stream;
    return stream;
}

void stream_pop(struct stream **top)
{
    struct stream *stream = *top;
    *top = stream->below;
    if (stream->type->close)
        stream->type->close(stream);
    free(stream);
}

enum status stream_read(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                        size_t *size_bytes)
{
    struct bytes ahead = stream_ahead(stream);
    *size_bytes = min_u64(room_bytes, ahead.size);
    if (ahead.size == 0 && !stream->is_drained)
        return stream->type->read(stream, wait_ms, to, room_bytes, size_bytes);
    memcpy(to, ahead.data, *size_bytes);
    stream->start += *size_bytes;
    return STATUS_OK;
}

enum status stream_look_ahead(struct stream *stream, int wait_ms)
{
    struct bytes kept = stream_ahead(stream);
    memmove(stream->ahead, kept.data, kept.size);
    size_t size = 0;
    enum status status = stream->is_drained
                             ? STATUS_OK
                             : stream->type->read(stream, wait_ms, stream->ahead + kept.size,
                                                  STREAM_AHEAD_BYTES - kept.size, &size);
    stream->start = 0;
    stream->end = kept.size + size;
    return status;
}

struct file {
    struct stream stream;
    int fd, stop_fd;
    bool can_seek;
};

static enum status read_file(struct stream *stream, int wait_ms, char *to, size_t room_bytes,
                             size_t *size_bytes)
{
    const struct file *file = (struct file *)stream;
    struct pollfd fds[] = {{file->fd, POLLIN, 0}, {file->stop_fd, POLLIN, 0}};
    if (poll(fds, COUNT_OF(fds), wait_ms) < 0)
        return errno == EINTR ? STATUS_OK : fail_errno("cannot wait for input");
    if (fds[1].revents)
        return fail_with(STATUS_IO, "reading was stopped");
    if (!fds[0].revents)
        return STATUS_OK;
    ssize_t size = read(file->fd, to, room_bytes);
    if (size < 0 && errno == EISDIR)
        return fail_errno("name the files in it, or give --format hibp for Pwned Passwords");
    if (size < 0)
        return errno == EINTR || errno == EAGAIN ? STATUS_OK : fail_errno("cannot read");
    stream->is_drained = size == 0;
    stream->stored_bytes += (size_t)size;
    *size_bytes = (size_t)size;
    return STATUS_OK;
}

static void close_file(struct stream *stream)
{
    const struct file *file = (struct file *)stream;
    if (file->fd >= 0)
        close(file->fd);
}

static const struct stream_type file_type = {.read = read_file, .close = close_file};

enum status stream_push_file(struct stream **top, const char *path, int stop_fd)
{
    struct file *file = stream_push(top, &file_type, sizeof *file);
    if (!file)
        return fail_no_memory();
    file->stop_fd = stop_fd;
    /* O_NONBLOCK moves the wait for a named pipe's writer to poll(), where it can be stopped. */
    file->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                      : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    if (file->fd < 0 || fstat(file->fd, &about) < 0)
        return fail_errno("cannot open");
    if (S_ISFIFO(about.st_mode))
        fcntl(file->fd, F_SETPIPE_SZ, (int)MiB); /* for fuller blocks */
    file->can_seek = S_ISREG(about.st_mode) && lseek(file->fd, 0, SEEK_CUR) == 0;
    return STATUS_OK;
}

bool stream_can_seek(const struct stream *stream)
{
    return stream->type == &file_type && ((const struct file *)stream)->can_seek;
}

int64_t stream_seek(struct stream *stream, int64_t offset, int whence)
{
    if (whence == SEEK_CUR)
        offset -= (int64_t)stream_ahead(stream).size;
    stream->start = stream->end;
    stream->is_drained = false;
    return lseek(((struct file *)stream)->fd, offset, whence);
}

enum status stream_skip(struct stream *stream, uint64_t offset, size_t size_bytes,
                        struct stream_extent *out)
{
    int fd = -1;
    if (stream_seek(stream, (int64_t)(offset + size_bytes), SEEK_SET) < 0 ||
        (fd = fcntl(((struct file *)stream)->fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno("cannot read");
    stream->stored_bytes = offset + size_bytes;
    *out = (struct stream_extent){fd, offset, size_bytes};
    return STATUS_OK;
}

void stream_extent_close(struct stream_extent *extent)
{
    if (extent->size_bytes > 0)
        close(extent->fd);
    extent->size_bytes = 0;
}

enum status stream_extent_read(const struct stream_extent *extent, char *to, size_t *size_bytes)
{
    for (size_t done = 0; done < *size_bytes;) {
        ssize_t size =
            pread(extent->fd, to + done, *size_bytes - done, (off_t)(extent->offset + done));
        if (size < 0 && errno != EINTR)
            return fail_errno("cannot read");
        done += size > 0 ? (size_t)size : 0;
        *size_bytes = size == 0 ? done : *size_bytes;
    }
    return STATUS_OK;
}

enum status stream_peek(struct stream *stream, uint64_t offset, char *to, size_t *size_bytes)
{
    struct stream_extent extent = {((struct file *)stream)->fd, .offset = offset};
    return stream_extent_read(&extent, to, size_bytes);
}
