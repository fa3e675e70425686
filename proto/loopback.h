/* loopback.h: what both ends do for a connection that stays on this machine. */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>

static inline bool loopback_is(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

enum { LOOPBACK_QUEUE_BYTES = 256 * 1024 };

/* Loopback has no congestion, yet a system default of BBR paces it with timers, which costs up to
 * a third of the rate. Reno is always built in and allowed.
 *
 * Nor has it a delay to cover, and keys that wait in a queue of megabytes leave the cache. `queue`
 * is the one that requests pass at this end: SO_SNDBUF or SO_RCVBUF. */
static inline void loopback_tune(int fd, const struct sockaddr *address, int queue)
{
    if (!loopback_is(address))
        return;
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    (void)setsockopt(fd, SOL_SOCKET, queue, &(int){LOOPBACK_QUEUE_BYTES}, sizeof(int));
}
