/* unix_socket.h: how both ends name a Unix socket. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/status.h"

/* No host's name has a slash. */
static inline bool unix_socket_is_path(const char *host)
{
    return strchr(host, '/') != NULL;
}

static inline enum status unix_socket_address(const char *path, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof out->sun_path)
        return fail_with(STATUS_INVALID, "a socket's path may have at most %zu bytes",
                         sizeof out->sun_path - 1);
    memcpy(out->sun_path, path, strlen(path));
    return STATUS_OK;
}

static inline bool unix_socket_is(int fd)
{
    int family = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX;
}
