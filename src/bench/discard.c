/* discard.c: it does only what any server must: copy the bytes in, find where requests end, and
 * reply. Its one client is ours, so it trusts the framing. */
#include "bench/discard.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "proto/loopback.h"
#include "proto/writer.h"

enum { READ_BYTES = 256 * 1024, MAX_EVENTS = 64 };

struct peer {
    int fd;
    char line_type;
    uint64_t number;     /* the digits of the present line */
    uint64_t n_args;     /* still to come in the present request */
    uint64_t skip_bytes; /* of the present argument */
};

struct reader {
    struct discard *discard;
    pthread_t thread;
    int epoll;
    struct buffer replies;
    char data[READ_BYTES];
};

struct discard {
    int listener, stop_event;
    pthread_t acceptor;
    bool is_accepting;
    struct buffer reply;
    struct peer *peers;
    size_t n_peers, n_accepted;
    struct reader *readers;
    size_t n_readers;
};

/* Returns how many requests end in these bytes. */
static size_t skip_requests(struct peer *peer, const char *data, size_t size)
{
    size_t n_requests = 0;
    for (size_t at = 0; at < size;) {
        if (peer->skip_bytes > 0) {
            size_t skipped = min_u64(peer->skip_bytes, size - at);
            at += skipped;
            peer->skip_bytes -= skipped;
            n_requests += peer->skip_bytes == 0 && --peer->n_args == 0;
            continue;
        }
        char byte = data[at++];
        if (byte == '*' || byte == '$')
            peer->line_type = byte, peer->number = 0;
        else if (byte == '\n' && peer->line_type == '*')
            peer->n_args = peer->number;
        else if (byte == '\n')
            peer->skip_bytes = peer->number + 2;
        else if (byte != '\r')
            peer->number = peer->number * 10 + (uint64_t)(byte - '0');
    }
    return n_requests;
}

/* Sending may block, since the load generator never stops reading. */
static bool serve(struct reader *reader, struct peer *peer)
{
    const struct buffer *reply = &reader->discard->reply;
    struct buffer *replies = &reader->replies;
    ssize_t size = recv(peer->fd, reader->data, sizeof reader->data, 0);
    if (size <= 0)
        return false;
    size_t due_bytes = skip_requests(peer, reader->data, (size_t)size) * reply->size;
    while (replies->size < due_bytes && !replies->failed)
        buffer_append(replies, reply->data, reply->size);
    return due_bytes == 0 || (!replies->failed && send(peer->fd, replies->data, due_bytes,
                                                       MSG_NOSIGNAL) == (ssize_t)due_bytes);
}

static void *read_peers(void *context)
{
    struct reader *reader = context;
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        int n_events = epoll_wait(reader->epoll, events, MAX_EVENTS, -1);
        for (int i = 0; i < n_events; i++) {
            struct peer *peer = events[i].data.ptr;
            if (!peer)
                return NULL;
            if (!serve(reader, peer)) {
                epoll_ctl(reader->epoll, EPOLL_CTL_DEL, peer->fd, NULL);
                shutdown(peer->fd, SHUT_RDWR);
            }
        }
    }
}

static void *accept_peers(void *context)
{
    struct discard *discard = context;
    while (discard->n_accepted < discard->n_peers) {
        struct peer *peer = &discard->peers[discard->n_accepted];
        int fd = peer->fd = accept4(discard->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 && errno == EINTR)
            continue;
        if (fd < 0)
            break;
        int epoll = discard->readers[discard->n_accepted++ % discard->n_readers].epoll;
        if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
            epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = peer}}) < 0)
            shutdown(fd, SHUT_RDWR);
    }
    return NULL;
}

static enum status start_reader(struct discard *discard)
{
    struct reader *reader = &discard->readers[discard->n_readers];
    reader->discard = discard;
    reader->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (reader->epoll < 0)
        return fail_errno("epoll");
    enum status status = epoll_ctl(reader->epoll, EPOLL_CTL_ADD, discard->stop_event,
                                   &(struct epoll_event){EPOLLIN, {.ptr = NULL}}) == 0
                             ? thread_start(&reader->thread, "discard", read_peers, reader)
                             : fail_errno("epoll");
    if (status == STATUS_OK)
        discard->n_readers++;
    else
        close(reader->epoll);
    return status;
}

static enum status listen_on_loopback(struct discard *discard, uint16_t *port)
{
    union {
        struct sockaddr_in v4;
        struct sockaddr any;
        struct sockaddr_storage room;
    } address = {{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    socklen_t size = sizeof address.v4;
    discard->stop_event = eventfd(0, EFD_CLOEXEC);
    discard->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (discard->stop_event < 0 || discard->listener < 0 ||
        bind(discard->listener, &address.any, size) < 0 ||
        listen(discard->listener, SOMAXCONN) < 0 ||
        getsockname(discard->listener, &address.any, &size) < 0)
        return fail_errno("listen on loopback");
    loopback_stop_pacing(discard->listener, &address.any);
    *port = ntohs(address.v4.sin_port);
    return STATUS_OK;
}

enum status discard_start(size_t n_connections, size_t reply_bytes, uint16_t *port,
                          struct discard **out)
{
    struct discard *discard = *out = calloc(1, sizeof *discard);
    if (!discard)
        return fail_no_memory();
    enum status status = listen_on_loopback(discard, port);
    if (status != STATUS_OK)
        return status;

    size_t n_readers = min_u64(n_connections, thread_usable_cores());
    char *zeros = resp_bulk_space(&(struct resp_writer){&discard->reply, RESP2}, reply_bytes);
    discard->peers = calloc(n_connections, sizeof *discard->peers);
    discard->readers = calloc(n_readers, sizeof *discard->readers);
    if (!zeros || !discard->peers || !discard->readers)
        return fail_no_memory();
    memset(zeros, 0, reply_bytes);
    discard->n_peers = n_connections;
    while (discard->n_readers < n_readers)
        if ((status = start_reader(discard)) != STATUS_OK)
            return status;
    status = thread_start(&discard->acceptor, "discard-accept", accept_peers, discard);
    discard->is_accepting = status == STATUS_OK;
    return status;
}

void discard_stop(struct discard *discard)
{
    if (!discard)
        return;
    if (discard->is_accepting) {
        shutdown(discard->listener, SHUT_RDWR); /* ends an accept() that still waits */
        pthread_join(discard->acceptor, NULL);
    }
    if (discard->n_readers > 0)
        eventfd_write(discard->stop_event, 1);
    for (size_t i = 0; i < discard->n_readers; i++) {
        pthread_join(discard->readers[i].thread, NULL);
        close(discard->readers[i].epoll);
        buffer_free(&discard->readers[i].replies);
    }
    for (size_t i = 0; i < discard->n_accepted; i++)
        close(discard->peers[i].fd);
    if (discard->listener >= 0)
        close(discard->listener);
    if (discard->stop_event >= 0)
        close(discard->stop_event);
    buffer_free(&discard->reply);
    free(discard->peers);
    free(discard->readers);
    free(discard);
}
