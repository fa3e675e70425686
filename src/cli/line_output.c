/* line_output.c: straight to the descriptor, so that the size of each write is ours to choose. */
#include "cli/line_output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/bitmap.h"

enum { GATHER_BYTES = 64 * KiB };

static enum status fail_output(int error)
{
    int unread_bytes = 0;
    if (error == EPIPE && ioctl(STDOUT_FILENO, FIONREAD, &unread_bytes) == 0 && unread_bytes > 0)
        return fail_with(STATUS_IO,
                         "standard output was closed, with the last %d bytes printed still unread",
                         unread_bytes);
    errno = error;
    return fail_errno("cannot write to standard output");
}

/* Leaves in *text what was not written. */
static enum status write_all(struct bytes *text)
{
    while (text->size > 0) {
        ssize_t written = write(STDOUT_FILENO, text->data, text->size);
        if (written >= 0)
            *text = (struct bytes){text->data + written, text->size - (size_t)written};
        else if (errno == EAGAIN) /* another holder of the pipe made it non-blocking */
            poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            return fail_output(errno);
    }
    return STATUS_OK;
}

static struct bytes picked_line(const struct key_batch *batch, size_t key, bool wanted)
{
    struct line_span span = batch->lines[key];
    return (struct bytes){batch->text + span.start,
                          bitmap_get(batch->answers, key) == wanted ? span.end - span.start : 0};
}

static enum status print(const struct key_batch *batch, bool wanted, size_t room_bytes,
                         _Atomic size_t *n_done)
{
    char gathered[GATHER_BYTES];
    enum status status = STATUS_OK;
    for (size_t key = 0; status == STATUS_OK && key < batch->n_keys;) {
        struct bytes text = {gathered, 0};
        for (; key < batch->n_keys; key++) {
            if (bitmap_get(batch->answers, key) != wanted)
                continue;
            struct bytes line = picked_line(batch, key, wanted);
            if (text.size + line.size > room_bytes)
                break;
            memcpy(gathered + text.size, line.data, line.size);
            text.size += line.size;
        }
        if (text.size == 0 && key < batch->n_keys) /* a line too long to gather */
            text = picked_line(batch, key++, wanted);
        status = write_all(&text);
        for (size_t unwritten_bytes = 0; unwritten_bytes < text.size;)
            unwritten_bytes += picked_line(batch, --key, wanted).size;
        atomic_store_explicit(n_done, key, memory_order_relaxed);
    }
    return status;
}

enum status line_output_header(const struct key_batch *batch)
{
    struct bytes header = batch->header;
    return write_all(&header);
}

enum status line_output_print(const struct key_batch *batch, bool wanted)
{
    _Atomic size_t n_done;
    return print(batch, wanted, GATHER_BYTES, &n_done);
}

enum status line_output_share(const struct key_batch *batch, _Atomic size_t *n_done)
{
    return print(batch, true, PIPE_BUF, n_done);
}

enum status line_output_check(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    return poll(&output, 1, 0) > 0 ? fail_output(EPIPE) : STATUS_OK;
}
