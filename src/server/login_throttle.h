/* login_throttle.h: wrong passwords, counted by the address that they came from. Any thread may
 * call.
 *
 * A guesser who was slowed only after a wrong password would not wait for the reply, but connect
 * again. So it is the next check that waits, for every connection from that address. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { THROTTLE_N_SLOTS = 4096 };

/* All zeros is fresh. Both arrays are indexed by a hash, so a few addresses share a slot. */
struct login_throttle {
    _Atomic uint64_t paid_ns[THROTTLE_N_SLOTS];       /* when its guesses are waited out */
    _Atomic uint64_t recent_hashes[THROTTLE_N_SLOTS]; /* of wrong passwords */
    _Atomic uint64_t n_wrong;
};

/* Whether a password from the peer of the socket may be checked now. */
bool login_throttle_allow(struct login_throttle *throttle, int fd);
void login_throttle_note_wrong(struct login_throttle *throttle, int fd, uint64_t password_hash);
