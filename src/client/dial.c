/* dial.c: non-blocking connect. */
#include "client/dial.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/text.h"
#include "proto/loopback.h"
#include "proto/unix_socket.h"

enum status dial_wait(int fd, short events, uint64_t deadline_ns)
{
    for (uint64_t now_ns; (now_ns = clock_monotonic_ns()) < deadline_ns;) {
        struct pollfd watched = {.fd = fd, .events = events};
        int wait_ms = (int)min_u64(divide_up(deadline_ns - now_ns, 1000000), INT_MAX);
        int n_ready = poll(&watched, 1, wait_ms);
        if (n_ready > 0)
            return STATUS_OK;
        if (n_ready < 0 && errno != EINTR)
            return fail_errno("wait for the server");
    }
    return fail_with(STATUS_TIMEOUT, "the server did not answer in time");
}

static enum status connect_socket(int fd, const struct addrinfo *address, uint64_t deadline_ns)
{
    int on = 1;
    loopback_tune(fd, address->ai_addr, SO_SNDBUF);
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        return fail_errno("connect");
    enum status status = dial_wait(fd, POLLOUT, deadline_ns);
    if (status != STATUS_OK)
        return status;
    int cause = 0;
    socklen_t size = sizeof cause;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size) == 0)
        errno = cause;
    return errno == 0 ? STATUS_OK : fail_errno("connect");
}

/* It connects at once or not at all. Its buffer does not grow by itself, as TCP's does. */
static enum status connect_path(const char *path, int *fd)
{
    struct sockaddr_un address;
    enum status status = unix_socket_address(path, &address);
    if (status != STATUS_OK)
        return status;
    int tried = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (tried < 0)
        return fail_errno("socket");
    if (setsockopt(tried, SOL_SOCKET, SO_SNDBUF, &(int){MiB}, sizeof(int)) < 0 ||
        connect(tried, (void *)&address, sizeof address) < 0) {
        status = fail_errno("connect");
        close(tried);
        return status;
    }
    *fd = tried;
    return STATUS_OK;
}

enum status dial_connect(const char *host, uint16_t port, uint64_t deadline_ns, int *fd)
{
    if (unix_socket_is_path(host))
        return connect_path(host, fd);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int cause = getaddrinfo(host, text_decimal(port).text, &hints, &addresses);
    if (cause != 0)
        return fail_with(STATUS_IO, "%s", gai_strerror(cause));

    enum status status = STATUS_IO;
    for (struct addrinfo *address = addresses; address && status == STATUS_IO;
         address = address->ai_next) {
        int tried = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        status = tried < 0 ? fail_errno("socket") : connect_socket(tried, address, deadline_ns);
        if (status == STATUS_OK)
            *fd = tried;
        else if (tried >= 0)
            close(tried);
    }
    freeaddrinfo(addresses);
    return status;
}
