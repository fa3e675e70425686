/* spin.h: whether one thread should poll through a wait. On a fast disk, waking the threads that
 * pass a write to and fro takes a quarter of its time. A thread polls only briefly, and only if its
 * last wait was that brief too, so slow disks and idle clients cost nothing. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

enum { SPIN_MAX_NS = 250000 };

struct spin {
    uint64_t since_ns; /* 0 between waits */
    bool was_brief;
};

/* Begins a wait, unless one has begun. */
static inline bool spin_goes_on(struct spin *spin)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (spin->since_ns == 0)
        spin->since_ns = now_ns;
    return spin->was_brief && now_ns - spin->since_ns < SPIN_MAX_NS;
}

static inline void spin_end_wait(struct spin *spin)
{
    if (spin->since_ns != 0)
        *spin = (struct spin){.was_brief = clock_monotonic_ns() - spin->since_ns < SPIN_MAX_NS};
}
