/* channel.c: a queue of spans for sendmsg(), and a buffer of replies. */
#include "client/channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/dial.h"
#include "proto/unix_socket.h"

enum {
    MIN_BORROWED_BYTES = 4096, /* below this, a copy costs less than an iovec or a TLS record */
    MAX_IOVECS = 64,
    MIN_READ_BYTES = 16384, /* a whole TLS record */
};

struct span {
    const char *borrowed; /* NULL for the next bytes of `copied` */
    size_t size;
    bool is_lent;
};

enum status channel_open(struct channel *channel, const struct filterd_client_options *options)
{
    *channel = (struct channel){.fd = -1, .parser.max_bytes = options->max_reply_bytes};
    uint64_t deadline_ns = clock_monotonic_ns() + options->timeout_ms * UINT64_C(1000000);
    bool wants_tls = options->tls || options->tls_ca_file || options->tls_server_name ||
                     options->tls_cert_file || options->tls_key_file;
    if (wants_tls && unix_socket_is_path(options->host))
        return fail_with(STATUS_INVALID, "a Unix socket has no TLS");
    enum status status = dial_connect(options->host, options->port, deadline_ns, &channel->fd);
    if (status == STATUS_OK && wants_tls)
        status = client_tls_start(options, channel->fd, deadline_ns, &channel->tls);
    return status;
}

void channel_close(struct channel *channel)
{
    client_tls_free(channel->tls);
    lender_close(&channel->lender, channel->fd);
    if (channel->fd >= 0)
        close(channel->fd);
    buffer_free(&channel->spans);
    buffer_free(&channel->copied);
    buffer_free(&channel->received);
    reply_parser_free(&channel->parser);
    *channel = (struct channel){.fd = -1};
}

static void list_copied(struct channel *channel)
{
    struct span span = {.size = channel->copied.size - channel->copied_listed_bytes};
    if (span.size > 0)
        buffer_append(&channel->spans, &span, sizeof span);
    channel->copied_listed_bytes = channel->copied.size;
}

void channel_queue_encoded(struct channel *channel, struct bytes encoded)
{
    if (encoded.size < MIN_BORROWED_BYTES) {
        buffer_append(&channel->copied, encoded.data, encoded.size);
        return;
    }
    list_copied(channel);
    struct span span = {encoded.data, encoded.size,
                        channel->may_lend && !channel->tls && encoded.size >= LENDER_MIN_BYTES};
    buffer_append(&channel->spans, &span, sizeof span);
}

void channel_queue_argument(struct channel *channel, struct bytes argument)
{
    struct resp_writer writer = channel_writer(channel);
    resp_bulk_header(&writer, argument.size);
    channel_queue_encoded(channel, argument);
    buffer_append(&channel->copied, "\r\n", 2);
}

bool channel_has_unsent(const struct channel *channel)
{
    return channel->spans.size > 0 || channel->copied.size > channel->copied_listed_bytes;
}

/* *is_full says that the socket took less than it was offered. */
static enum status send_spans(struct channel *channel, size_t *sent_bytes, bool *is_full)
{
    const struct span *spans = (void *)channel->spans.data;
    if (spans->is_lent &&
        lender_send(&channel->lender, channel->fd, (struct bytes){spans->borrowed, spans->size},
                    sent_bytes, is_full))
        return STATUS_OK;

    const char *copied = channel->copied.data;
    size_t copied_at = channel->copied_sent_bytes, offered_bytes = 0;
    struct iovec iovecs[MAX_IOVECS] = {0};
    size_t n_iovecs = min_u64(channel->spans.size / sizeof *spans, MAX_IOVECS);
    int flags = MSG_NOSIGNAL;
    for (size_t i = 0; i < n_iovecs; i++) {
        if (spans[i].is_lent && channel->lender.state != LENDER_UNAVAILABLE) {
            n_iovecs = i;
            flags |= MSG_MORE;
            break;
        }
        const char *data = spans[i].borrowed ? spans[i].borrowed : copied + copied_at;
        iovecs[i] = (struct iovec){(void *)data, spans[i].size};
        copied_at += spans[i].borrowed ? 0 : spans[i].size;
        offered_bytes += spans[i].size;
    }

    if (channel->tls) {
        enum status status =
            client_tls_write(channel->tls, iovecs[0].iov_base, iovecs[0].iov_len, sent_bytes);
        *is_full = *sent_bytes == 0;
        return status;
    }
    struct msghdr message = {.msg_iov = iovecs, .msg_iovlen = n_iovecs};
    ssize_t sent = sendmsg(channel->fd, &message, flags);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        return fail_errno("the connection broke");
    *sent_bytes = sent < 0 ? 0 : (size_t)sent;
    *is_full = *sent_bytes < offered_bytes;
    return STATUS_OK;
}

static void drop_sent(struct channel *channel, size_t sent_bytes)
{
    struct span *spans = (void *)channel->spans.data;
    size_t n_done = 0;
    while (sent_bytes > 0) {
        struct span *span = &spans[n_done];
        size_t size = min_u64(span->size, sent_bytes);
        if (span->borrowed)
            span->borrowed += size;
        else
            channel->copied_sent_bytes += size;
        span->size -= size;
        sent_bytes -= size;
        n_done += span->size == 0;
    }
    buffer_drop_front(&channel->spans, n_done * sizeof *spans);

    /* Waiting for half keeps the moving linear in the bytes sent. */
    if (channel->copied_sent_bytes >= channel->copied.size / 2) {
        buffer_drop_front(&channel->copied, channel->copied_sent_bytes);
        channel->copied_listed_bytes -= channel->copied_sent_bytes;
        channel->copied_sent_bytes = 0;
    }
}

enum status channel_write(struct channel *channel)
{
    list_copied(channel);
    if (channel->spans.failed || channel->copied.failed)
        return fail_no_memory();
    for (bool is_full = false; channel->spans.size > 0 && !is_full;) {
        size_t sent_bytes;
        enum status status = send_spans(channel, &sent_bytes, &is_full);
        if (status != STATUS_OK)
            return status;
        drop_sent(channel, sent_bytes);
    }
    return STATUS_OK;
}

enum status channel_read(struct channel *channel)
{
    struct buffer *received = &channel->received;
    if (channel->taken_bytes >= received->size / 2) {
        buffer_drop_front(received, channel->taken_bytes);
        channel->taken_bytes = 0;
    }
    if (received->size - channel->taken_bytes > channel->parser.max_bytes)
        return fail_with(STATUS_DAMAGED, "more than %s of replies have arrived and are not taken",
                         text_size(channel->parser.max_bytes).text);
    if (!buffer_reserve(received, MIN_READ_BYTES))
        return STATUS_NO_MEMORY;

    char *room = received->data + received->size;
    size_t room_bytes = received->capacity - received->size;
    if (channel->tls) {
        size_t size;
        enum status status = client_tls_read(channel->tls, room, room_bytes, &size);
        received->size += size;
        return status;
    }
    ssize_t size = recv(channel->fd, room, room_bytes, 0);
    if (size == 0)
        return fail_with(STATUS_IO, "the server closed the connection");
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? STATUS_OK : fail_errno("the connection broke");
    received->size += (size_t)size;
    return STATUS_OK;
}

enum status channel_take(struct channel *channel, const struct filterd_reply **out)
{
    *out = NULL;
    if (channel->taken_bytes == channel->received.size)
        return STATUS_OK;
    size_t used_bytes;
    enum status status =
        reply_parse(&channel->parser, channel->received.data + channel->taken_bytes,
                    channel->received.size - channel->taken_bytes, out, &used_bytes);
    channel->taken_bytes += used_bytes;
    return status;
}
