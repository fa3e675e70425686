/* listener.c: each new client goes to the loop with the fewest. SO_REUSEPORT would deal them by
 * hash, which leaves a third of 16 loops idle under 16 clients. */
#include "server/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "proto/loopback.h"
#include "proto/unix_socket.h"

enum { RETRY_ACCEPT_MS = 10, KEEPALIVE_IDLE_S = 300 };

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

/* Accepted sockets inherit the options. */
static bool bind_socket(struct listener *listener, const struct addrinfo *address)
{
    int fd = listener->fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in6 bound = {0}; /* both families keep the port in the same place */
    socklen_t size = sizeof bound;
    bool ok = fd >= 0 && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
              set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
              set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
              set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S) &&
              bind(fd, address->ai_addr, address->ai_addrlen) == 0 &&
              getsockname(fd, (struct sockaddr *)&bound, &size) == 0;
    if (ok)
        loopback_tune(fd, address->ai_addr, SO_RCVBUF);
    listener->port = ntohs(bound.sin6_port);
    return ok;
}

enum status listener_bind(struct listener *listener, const char *address, uint16_t port,
                          bool may_be_public)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(address, text_decimal(port).text, &hints, &found);
    if (error)
        return fail_with(STATUS_INVALID, "cannot bind to %s: %s", address, gai_strerror(error));
    enum status status = STATUS_OK;
    if (!may_be_public && !loopback_is(found->ai_addr))
        status = fail_with(STATUS_INVALID,
                           "--bind %s would let other machines in with no check: give "
                           "--password-file or --tls-client-ca",
                           address);
    else if (!bind_socket(listener, found))
        status = fail_errno("cannot bind to %s port %u", address, port);
    freeaddrinfo(found);
    return status;
}

/* Two daemons could both find the file stale, and the slower then remove the other's new one. An
 * abstract name is a lock that leaves no file, and ends when its socket is closed. */
static bool lock_socket_file(int fd, const struct stat *file)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "filterd:%ju:%ju",
             (uintmax_t)file->st_dev, (uintmax_t)file->st_ino);
    return bind(fd, (const void *)&name, sizeof name) == 0 || errno != EADDRINUSE;
}

/* A datagram socket tells, since it is refused only if nothing is bound there. A stream would also
 * be refused by a daemon that is still loading. */
static enum status remove_if_stale(const struct sockaddr_un *address)
{
    struct stat file;
    if (lstat(address->sun_path, &file) != 0)
        return STATUS_OK; /* bind() says what is wrong, if anything is */
    if (!S_ISSOCK(file.st_mode))
        return fail_with(STATUS_EXISTS, "a file that is no socket is there");
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return fail_errno("socket");
    enum status status = STATUS_OK;
    if (!lock_socket_file(probe, &file) ||
        connect(probe, (const void *)address, sizeof *address) == 0 || errno == EPROTOTYPE)
        status = fail_with(STATUS_EXISTS, "another process is using it");
    else if (errno != ECONNREFUSED || unlink(address->sun_path) != 0)
        status = fail_errno("replace the socket that is there");
    close(probe);
    return status;
}

/* Nobody can connect before listen(), so the mode is set in time. */
static enum status make_socket_file(struct listener *listener, const char *path, mode_t mode)
{
    struct sockaddr_un address;
    enum status status = unix_socket_address(path, &address);
    if (status != STATUS_OK || (status = remove_if_stale(&address)) != STATUS_OK)
        return status;
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener->fd < 0 || bind(listener->fd, (void *)&address, sizeof address) != 0 ||
        lstat(path, &listener->file) != 0)
        return fail_errno("bind");
    listener->path = path;
    return chmod(path, mode) == 0 ? STATUS_OK : fail_errno("set its mode");
}

enum status listener_bind_path(struct listener *listener, const char *path, mode_t mode)
{
    enum status status = make_socket_file(listener, path, mode);
    if (status != STATUS_OK)
        status_describe("cannot make the socket %s: %s", text_quote(bytes_of(path)).text,
                        status_message());
    return status;
}

static void refuse(struct listener *listener, int fd, const char *error)
{
    listener->n_refused++;
    if (!listener->setup->tls || listener->path)
        send(fd, error, strlen(error), MSG_NOSIGNAL);
    close(fd);
}

static void hand_over(struct listener *listener, int fd)
{
    const struct server_options *options = &listener->setup->options;
    struct loop *idlest = listener->loops[0];
    uint64_t n_connections = 0;
    for (unsigned i = 0; i < options->n_threads; i++) {
        n_connections += listener->loops[i]->n_connections;
        if (listener->loops[i]->n_connections < idlest->n_connections)
            idlest = listener->loops[i];
    }
    if (n_connections >= options->max_connections) {
        refuse(listener, fd, "-ERR max number of clients reached\r\n");
        return;
    }
    listener->n_accepted++;
    if (!loop_adopt(idlest, fd))
        refuse(listener, fd, "-ERR out of memory\r\n");
}

static void *accept_clients(void *context)
{
    struct listener *listener = context;
    static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER; /* listeners share one limit */
    while (!listener->wants_stop) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            pthread_mutex_lock(&counting);
            hand_over(listener, fd);
            pthread_mutex_unlock(&counting);
        } else if (errno != ECONNABORTED && !listener->wants_stop) {
            uv_sleep(RETRY_ACCEPT_MS); /* out of descriptors or memory: the client stays queued */
        }
    }
    return NULL;
}

enum status listener_start(struct listener *listener, const struct loop_setup *setup,
                           struct loop *const *loops)
{
    if (listener->fd < 0)
        return STATUS_OK;
    if (listen(listener->fd, SOMAXCONN) != 0)
        return listener->path
                   ? fail_errno("cannot listen on the socket")
                   : fail_errno("cannot listen on %s port %u", setup->options.bind, listener->port);
    listener->setup = setup;
    listener->loops = loops;
    enum status status =
        thread_start(&listener->thread, "filterd-accept", accept_clients, listener);
    if (status != STATUS_OK)
        listener->loops = NULL;
    return status;
}

void listener_close(struct listener *listener)
{
    if (listener->loops) {
        listener->wants_stop = true;
        shutdown(listener->fd, SHUT_RDWR); /* ends accept4() */
        pthread_join(listener->thread, NULL);
    }
    struct stat file; /* somebody may have put another in its place */
    if (listener->path && lstat(listener->path, &file) == 0 &&
        file.st_dev == listener->file.st_dev && file.st_ino == listener->file.st_ino)
        unlink(listener->path);
    if (listener->fd >= 0)
        close(listener->fd);
}
