/* line_output.c: straight to the descriptor, so that the size of each write is ours to choose. */
#include "cli/line_output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/bitmap.h"

enum { GATHER_BYTES = 64 * KiB };

static enum status fail_output(struct output output, int error)
{
    int unread_bytes = 0;
    if (error == EPIPE && ioctl(output.fd, FIONREAD, &unread_bytes) == 0 && unread_bytes > 0)
        return fail_with(STATUS_IO, "%s was closed, with the last %d bytes printed still unread",
                         output.name, unread_bytes);
    errno = error;
    return fail_errno("cannot write to %s", output.name);
}

/* Leaves in the runs what was not written. */
static enum status write_runs(struct output output, struct iovec *runs, size_t n_runs)
{
    for (size_t i = 0; i < n_runs;) {
        ssize_t written = i + 1 == n_runs ? write(output.fd, runs[i].iov_base, runs[i].iov_len)
                                          : writev(output.fd, runs + i, (int)(n_runs - i));
        if (written < 0 && errno == EAGAIN) /* another holder of the pipe made it non-blocking */
            poll(&(struct pollfd){output.fd, POLLOUT, 0}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return fail_output(output, errno);
        for (; written > 0 && i < n_runs; i += runs[i].iov_len == 0) {
            size_t size = min_u64((size_t)written, runs[i].iov_len);
            runs[i] = (struct iovec){(char *)runs[i].iov_base + size, runs[i].iov_len - size};
            written -= (ssize_t)size;
        }
    }
    return STATUS_OK;
}

/* Leaves in *text what was not written. */
static enum status write_all(struct bytes *text)
{
    struct iovec run = {(char *)text->data, text->size};
    enum status status = write_runs(OUTPUT_STANDARD, &run, text->size > 0);
    *text = (struct bytes){run.iov_base, run.iov_len};
    return status;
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
    struct stat output; /* a file takes a write of any size whole */
    bool is_file = fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(output.st_mode);
    return print(batch, true, is_file ? GATHER_BYTES : PIPE_BUF, n_done);
}

enum status line_output_records(struct output output, const struct key_batch *batch, size_t first,
                                size_t n_records)
{
    struct iovec runs[IOV_MAX];
    enum status status = STATUS_OK;
    for (size_t i = first; status == STATUS_OK && i < first + n_records;) {
        size_t n_runs = 0;
        for (uint32_t end = 0; i < first + n_records && n_runs < IOV_MAX; i++) {
            if (!bitmap_get(batch->record_answers, i))
                continue;
            struct line_span span = batch->lines[i];
            if (n_runs == 0 || span.start != end)
                runs[n_runs++] = (struct iovec){(char *)batch->text + span.start, 0};
            runs[n_runs - 1].iov_len += span.end - span.start;
            end = span.end;
        }
        status = write_runs(output, runs, n_runs);
    }
    return status;
}

enum status line_output_check(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    return poll(&output, 1, 0) > 0 ? fail_output(OUTPUT_STANDARD, EPIPE) : STATUS_OK;
}
