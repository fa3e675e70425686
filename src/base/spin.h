/* spin.h: whether one thread should poll through a wait. Waking the threads that pass a small
 * request to and fro takes much of its time. A thread polls only briefly, and only if its last wait
 * was that brief too, so slow disks and idle clients cost nothing. */
#pragma once

#include <sched.h>

#include "base/bytes.h"
#include "base/clock.h"

enum {
    SPIN_DISK_NS = 250000,   /* a fast disk syncs within this time */
    SPIN_CLIENT_NS = 60000,  /* and a client on this machine asks again within this */
    SPIN_SMALL_BYTES = 4096, /* beside more work than this, a wake-up does not show */
    SPIN_CROWDED_NS = 500000,
    SPIN_MAX_PAUSE_NS = 1000000000,
};

struct spin {
    uint64_t max_ns;   /* what is brief; the owner sets it */
    uint64_t since_ns; /* 0 between waits */
    uint64_t paused_until_ns;
    bool was_brief;
};

/* Begins a wait, unless one has begun. */
static inline bool spin_goes_on(struct spin *spin)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (spin->since_ns == 0)
        spin->since_ns = now_ns;
    return spin->was_brief && now_ns - spin->since_ns < spin->max_ns &&
           now_ns >= spin->paused_until_ns;
}

/* Call between polls. A thread that yields to a busy one waits out its whole slice, where one that
 * sleeps is woken at once. So after that, polling pauses for 32 times as long. */
static inline void spin_yield(struct spin *spin)
{
    uint64_t start_ns = clock_monotonic_ns();
    sched_yield();
    uint64_t away_ns = clock_monotonic_ns() - start_ns;
    if (away_ns > SPIN_CROWDED_NS)
        spin->paused_until_ns = start_ns + min_u64(32 * away_ns, SPIN_MAX_PAUSE_NS);
}

static inline void spin_end_wait(struct spin *spin)
{
    if (spin->since_ns != 0)
        spin->was_brief = clock_monotonic_ns() - spin->since_ns < spin->max_ns;
    spin->since_ns = 0;
}
