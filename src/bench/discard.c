/* discard.c: it does only what any server must: read the bytes, find where requests end, and
 * reply. Its one client is ours, so it trusts the framing. */
#include "bench/discard.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/bitmap.h"
#include "base/thread.h"
#include "bench/load.h"
#include "server/listener.h"
#include "server/transport.h"

enum { READ_BYTES = 256 * 1024, MAX_EVENTS = 64 };

struct peer {
    struct transport transport;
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
    struct listener listener; /* only for its socket */
    struct peer door;         /* that socket, as the first reader watches it */
    SSL_CTX *tls;
    int stop_event;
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

/* It waits for room, since the load generator never stops reading. */
static bool send_all(struct transport *transport, const char *data, size_t size)
{
    for (ssize_t sent; size > 0; data += sent, size -= (size_t)sent) {
        if ((sent = transport_write(transport, data, size)) < 0)
            return false;
        if (sent == 0)
            poll(&(struct pollfd){.fd = transport->fd, .events = POLLOUT}, 1, -1);
    }
    return true;
}

static bool serve(struct reader *reader, struct peer *peer)
{
    const struct buffer *reply = &reader->discard->reply;
    struct buffer *replies = &reader->replies;
    do {
        ssize_t size = transport_read(&peer->transport, reader->data, sizeof reader->data);
        if (size < 0)
            return false;
        size_t due_bytes = skip_requests(peer, reader->data, (size_t)size) * reply->size;
        while (replies->size < due_bytes && !replies->failed)
            buffer_append(replies, reply->data, reply->size);
        if (replies->failed || !send_all(&peer->transport, replies->data, due_bytes))
            return false;
    } while (transport_has_hidden_input(&peer->transport));
    return true;
}

static bool watch(int epoll, int fd, struct peer *peer)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = peer}}) == 0;
}

/* Deals the connections out in turn. False once there will be no more. */
static bool accept_peer(struct discard *discard)
{
    struct peer *peer = &discard->peers[discard->n_accepted];
    int fd = accept4(discard->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return false;
    int epoll = discard->readers[discard->n_accepted++ % discard->n_readers].epoll;
    if (!transport_open(&peer->transport, fd, discard->tls) || !watch(epoll, fd, peer))
        shutdown(fd, SHUT_RDWR);
    return discard->n_accepted < discard->n_peers;
}

static void *read_peers(void *context)
{
    struct reader *reader = context;
    struct discard *discard = reader->discard;
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        int n_events = epoll_wait(reader->epoll, events, MAX_EVENTS, -1);
        for (int i = 0; i < n_events; i++) {
            struct peer *peer = events[i].data.ptr;
            if (!peer)
                return NULL;
            if (peer == &discard->door ? accept_peer(discard) : serve(reader, peer))
                continue;
            epoll_ctl(reader->epoll, EPOLL_CTL_DEL, peer->transport.fd, NULL);
            shutdown(peer->transport.fd, SHUT_RDWR);
        }
    }
}

static enum status start_reader(struct discard *discard)
{
    struct reader *reader = &discard->readers[discard->n_readers];
    reader->discard = discard;
    reader->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (reader->epoll < 0)
        return fail_errno("epoll");
    enum status status = watch(reader->epoll, discard->stop_event, NULL)
                             ? thread_start(&reader->thread, "discard", read_peers, reader)
                             : fail_errno("epoll");
    if (status == STATUS_OK)
        discard->n_readers++;
    else
        close(reader->epoll);
    return status;
}

/* Serves the cell's connections, answering every request with a string of the right size. */
static enum status start(struct discard *discard, const struct cell *cell, const char *socket_path)
{
    size_t n_readers = min_u64(cell->n_connections, thread_usable_cores());
    size_t reply_bytes =
        cell_has_groups(cell)
            ? divide_up(cell->batch_keys, keys_a_group(cell->shape)) * cell_bytes_a_group(cell)
            : bitmap_bytes(cell->batch_keys);
    char *zeros = resp_bulk_space(&(struct resp_writer){&discard->reply, RESP2}, reply_bytes);
    discard->peers = calloc(cell->n_connections, sizeof *discard->peers);
    discard->readers = calloc(n_readers, sizeof *discard->readers);
    if (!zeros || !discard->peers || !discard->readers)
        return fail_no_memory();
    memset(zeros, 0, reply_bytes);
    discard->n_peers = cell->n_connections;

    enum status status = socket_path ? listener_bind_path(&discard->listener, socket_path, 0600)
                                     : listener_bind(&discard->listener, "127.0.0.1", 0, false);
    int fd = discard->door.transport.fd = discard->listener.fd;
    while (status == STATUS_OK && discard->n_readers < n_readers)
        status = start_reader(discard);
    if (status == STATUS_OK &&
        (listen(fd, SOMAXCONN) < 0 || !watch(discard->readers->epoll, fd, &discard->door)))
        return fail_errno("listen on loopback");
    return status;
}

static void stop(struct discard *discard)
{
    eventfd_write(discard->stop_event, 1);
    for (size_t i = 0; i < discard->n_readers; i++) {
        pthread_join(discard->readers[i].thread, NULL);
        close(discard->readers[i].epoll);
        buffer_free(&discard->readers[i].replies);
    }
    for (size_t i = 0; i < discard->n_accepted; i++)
        transport_close(&discard->peers[i].transport);
    SSL_CTX_free(discard->tls);
    listener_close(&discard->listener);
    close(discard->stop_event);
    buffer_free(&discard->reply);
    free(discard->peers);
    free(discard->readers);
}

enum status discard_measure(const struct stage *stage, bool uses_tls, double *keys_per_s)
{
    struct discard discard = {.listener.fd = -1, .stop_event = eventfd(0, EFD_CLOEXEC)};
    if (discard.stop_event < 0)
        return fail_errno("eventfd");
    struct scratch_path path = scratch_file(&stage->scratch, "sink");
    const char *socket_path = stage->cell.path == PATH_UNIX ? path.text : NULL;
    const char *pem = uses_tls ? stage->certificate.text : NULL;
    enum status status = transport_tls_context(
        &(struct server_options){.tls_cert_file = pem, .tls_key_file = pem}, &discard.tls);
    if (status == STATUS_OK)
        status = start(&discard, &stage->cell, socket_path);
    struct target target = {.ports = {discard.listener.port},
                            .n_ports = 1,
                            .socket_path = socket_path,
                            .tls_ca_file = pem,
                            .key_format = stage->target.key_format};
    memcpy(target.name, stage->target.name, sizeof target.name);
    uint64_t cell_ns = setup_duration_ns(stage->setup);
    struct load load = {.workload = stage_workload(stage)};
    load.workload.target = &target;
    load.workload.checking = CHECK_NOTHING;

    if (status == STATUS_OK)
        status = load_open(&load);
    if (status == STATUS_OK)
        status = load_run_for(&load, cell_ns / LOAD_WARM_UP_DIVISOR);
    if (status == STATUS_OK && (status = load_run_for(&load, cell_ns / 2)) == STATUS_OK)
        *keys_per_s = tally_keys_per_s(&load.tally);
    load_close(&load);
    stop(&discard);
    return status;
}
