/* stream.c: reading without waiting longer than asked, through zlib or libzstd. */
#include "input/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum encoding { ENCODING_UNKNOWN, ENCODING_PLAIN, ENCODING_GZIP, ENCODING_ZSTD };

enum {
    STORED_BUFFER_BYTES = 128 * KiB,
    MAGIC_BYTES = 4,
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
    ZSTD_LONGEST_WINDOW_LOG = 31, /* zstd --long=31 */
};

struct stream {
    int fd, stop_fd;
    enum encoding encoding;
    z_stream gzip;
    ZSTD_DStream *zstd;
    bool inside_frame; /* the input may not end here */
    bool input_ended, ended;
    uint64_t stored_bytes;
    size_t start, end; /* what is unused of `stored` */
    char stored[STORED_BUFFER_BYTES];
};

enum status stream_open(const char *path, int stop_fd, struct stream **out)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fail_no_memory();
    stream->stop_fd = stop_fd;
    /* O_NONBLOCK moves the wait for a named pipe's writer to poll(), where it can be stopped. */
    stream->fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                        : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (stream->fd < 0) {
        enum status status = fail_errno("cannot open");
        free(stream);
        return status;
    }
    fcntl(stream->fd, F_SETPIPE_SZ, (int)MiB); /* fuller blocks from a pipe; fails on all else */
    *out = stream;
    return STATUS_OK;
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    if (stream->encoding == ENCODING_GZIP)
        inflateEnd(&stream->gzip);
    ZSTD_freeDStream(stream->zstd);
    close(stream->fd);
    free(stream);
}

static enum status read_stored(struct stream *stream, bool may_wait, char *to, size_t room_bytes,
                               size_t *size_bytes)
{
    *size_bytes = 0;
    struct pollfd fds[] = {{stream->fd, POLLIN, 0}, {stream->stop_fd, POLLIN, 0}};
    if (poll(fds, COUNT_OF(fds), may_wait ? -1 : 0) < 0)
        return errno == EINTR ? STATUS_OK : fail_errno("cannot wait for input");
    if (fds[1].revents)
        return fail_with(STATUS_IO, "reading was stopped");
    if (!fds[0].revents)
        return STATUS_OK;
    ssize_t size = read(stream->fd, to, room_bytes);
    if (size < 0)
        return errno == EINTR || errno == EAGAIN ? STATUS_OK : fail_errno("cannot read");
    stream->input_ended = size == 0;
    stream->stored_bytes += (size_t)size;
    *size_bytes = (size_t)size;
    return STATUS_OK;
}

static enum status buffer_stored(struct stream *stream, bool may_wait)
{
    if (stream->start == stream->end)
        stream->start = stream->end = 0;
    size_t size;
    enum status status = read_stored(stream, may_wait, stream->stored + stream->end,
                                     sizeof stream->stored - stream->end, &size);
    stream->end += size;
    return status;
}

/* No magic number holds a line end, so a short first line need not wait for more. */
static enum status choose_encoding(struct stream *stream)
{
    if (stream->end < MAGIC_BYTES && !stream->input_ended &&
        !memchr(stream->stored, '\n', stream->end))
        return STATUS_OK;
    uint32_t magic = load_u32(stream->stored);
    if (memcmp(stream->stored, "\x1f\x8b", 2) == 0) {
        if (inflateInit2(&stream->gzip, GZIP_WINDOW_BITS) != Z_OK)
            return fail_no_memory();
        stream->encoding = ENCODING_GZIP;
    } else if (magic == ZSTD_MAGICNUMBER ||
               (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
        stream->zstd = ZSTD_createDStream();
        if (!stream->zstd)
            return fail_no_memory();
        ZSTD_DCtx_setParameter(stream->zstd, ZSTD_d_windowLogMax, ZSTD_LONGEST_WINDOW_LOG);
        stream->encoding = ENCODING_ZSTD;
    } else {
        stream->encoding = ENCODING_PLAIN;
    }
    return STATUS_OK;
}

/* gzread() would take whatever follows a member for the end of the file, and drop it. */
static enum status decode_gzip(struct stream *stream, char *to, size_t room_bytes,
                               size_t *size_bytes)
{
    z_stream *gzip = &stream->gzip;
    gzip->next_in = (Bytef *)stream->stored + stream->start;
    gzip->avail_in = (uInt)(stream->end - stream->start);
    gzip->next_out = (Bytef *)to;
    gzip->avail_out = (uInt)min_u64(room_bytes, GiB);
    int result = inflate(gzip, Z_NO_FLUSH);
    stream->start = stream->end - gzip->avail_in;
    *size_bytes = (size_t)((char *)gzip->next_out - to);
    stream->inside_frame = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(gzip);
    else if (result == Z_MEM_ERROR)
        return fail_no_memory();
    else if (result != Z_OK && result != Z_BUF_ERROR)
        return fail_with(STATUS_DAMAGED, "the gzip data is damaged (%s)",
                         gzip->msg ? gzip->msg : zError(result));
    return STATUS_OK;
}

static enum status decode_zstd(struct stream *stream, char *to, size_t room_bytes,
                               size_t *size_bytes)
{
    ZSTD_inBuffer in = {stream->stored, stream->end, stream->start};
    ZSTD_outBuffer out = {to, room_bytes, 0};
    size_t result = ZSTD_decompressStream(stream->zstd, &out, &in);
    if (ZSTD_isError(result))
        return fail_with(STATUS_DAMAGED, "the zstd data is damaged (%s)",
                         ZSTD_getErrorName(result));
    stream->start = in.pos;
    stream->inside_frame = result != 0;
    *size_bytes = out.pos;
    return STATUS_OK;
}

static enum status decode(struct stream *stream, char *to, size_t room_bytes, size_t *size_bytes)
{
    if (stream->start == stream->end && !stream->inside_frame)
        return STATUS_OK;
    if (stream->encoding == ENCODING_GZIP)
        return decode_gzip(stream, to, room_bytes, size_bytes);
    if (stream->encoding == ENCODING_ZSTD)
        return decode_zstd(stream, to, room_bytes, size_bytes);
    *size_bytes = min_u64(room_bytes, stream->end - stream->start);
    memcpy(to, stream->stored + stream->start, *size_bytes);
    stream->start += *size_bytes;
    return STATUS_OK;
}

enum status stream_read(struct stream *stream, bool may_wait, char *to, size_t room_bytes,
                        size_t *size_bytes)
{
    *size_bytes = 0;
    for (;;) {
        uint64_t stored_bytes = stream->stored_bytes;
        enum status status;
        if (stream->encoding == ENCODING_UNKNOWN) {
            status = buffer_stored(stream, may_wait);
            if (status == STATUS_OK)
                status = choose_encoding(stream);
        } else {
            status = decode(stream, to, room_bytes, size_bytes);
            if (status != STATUS_OK || *size_bytes > 0)
                return status;
            if (stream->start < stream->end)
                continue;
            if (stream->input_ended) {
                stream->ended = true;
                return stream->inside_frame ? fail_with(STATUS_DAMAGED, "the %s data is cut short",
                                                        stream->zstd ? "zstd" : "gzip")
                                            : STATUS_OK;
            }
            status = stream->encoding == ENCODING_PLAIN
                         ? read_stored(stream, may_wait, to, room_bytes, size_bytes)
                         : buffer_stored(stream, may_wait);
        }
        bool is_idle = stream->stored_bytes == stored_bytes && !stream->input_ended;
        if (status != STATUS_OK || *size_bytes > 0 || is_idle)
            return status;
    }
}

bool stream_is_compressed(const struct stream *stream)
{
    return stream->encoding == ENCODING_GZIP || stream->encoding == ENCODING_ZSTD;
}

bool stream_has_ended(const struct stream *stream)
{
    return stream->ended;
}

uint64_t stream_stored_bytes(const struct stream *stream)
{
    return stream->stored_bytes;
}
