/* login_throttle.h: wrong passwords, counted by the address that they came from. Any thread may
 * call.
 *
 * A guesser who was slowed only after a wrong password would not wait for the reply, but connect
 * again. So it is the next check that waits, for every connection from that address. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { GUESSES_N_SLOTS = 4096 };

/* All zeros is fresh. Both arrays are indexed by a hash, so a few addresses share a slot. */
struct guesses {
    _Atomic uint64_t
        paid_ns[GUESSES_N_SLOTS]; /* when an address will have waited out its guesses */
    _Atomic uint64_t recent_hashes[GUESSES_N_SLOTS]; /* of wrong passwords */
    _Atomic uint64_t n_wrong;
};

/* Whether a password from the peer of the socket may be checked now. */
bool guesses_allow(struct guesses *guesses, int fd);
void guesses_note_wrong(struct guesses *guesses, int fd, uint64_t password_hash);
