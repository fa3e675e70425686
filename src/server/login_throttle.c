/* login_throttle.c: a leaky bucket for each address, and for each user of a Unix socket. */
#include "server/login_throttle.h"

#include <netinet/in.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/mix.h"
#include "proto/unix_socket.h"

#define GUESS_INTERVAL_NS UINT64_C(250000000)

enum { FREE_GUESSES = 10 };

/* One IPv6 host may pick from a whole /64. */
static _Atomic uint64_t *paid_ns_of(struct login_throttle *throttle, int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } peer = {.v6 = {0}};
    socklen_t size = sizeof peer;
    uint64_t address = 0;
    struct ucred user;
    if (unix_socket_is(fd) &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &user, &(socklen_t){sizeof user}) == 0)
        address = ~(uint64_t)user.uid;
    else if (getpeername(fd, &peer.any, &size) == 0 && peer.any.sa_family == AF_INET)
        address = peer.v4.sin_addr.s_addr;
    else if (IN6_IS_ADDR_V4MAPPED(&peer.v6.sin6_addr))
        address = load_u32(peer.v6.sin6_addr.s6_addr + 12);
    else
        address = load_u64(peer.v6.sin6_addr.s6_addr);
    return &throttle->paid_ns[mix64(address) % THROTTLE_N_SLOTS];
}

bool login_throttle_allow(struct login_throttle *throttle, int fd)
{
    return *paid_ns_of(throttle, fd) <=
           clock_monotonic_ns() + (FREE_GUESSES - 1) * GUESS_INTERVAL_NS;
}

void login_throttle_note_wrong(struct login_throttle *throttle, int fd, uint64_t password_hash)
{
    throttle->n_wrong++;
    /* A client that retries an old password learns nothing, and must not hold up its neighbours. */
    _Atomic uint64_t *recent = &throttle->recent_hashes[password_hash % THROTTLE_N_SLOTS];
    if (atomic_exchange(recent, password_hash) == password_hash)
        return;
    _Atomic uint64_t *paid_ns = paid_ns_of(throttle, fd);
    uint64_t now_ns = clock_monotonic_ns(), old_ns = *paid_ns;
    while (!atomic_compare_exchange_weak(paid_ns, &old_ns,
                                         max_u64(old_ns, now_ns) + GUESS_INTERVAL_NS))
        continue;
}
