/* standing.h: whether this node's answers count just now. Reading it takes no lock.
 *
 * A *tenure* is a stretch of time throughout which the node has every acknowledged write. An answer
 * counts if one tenure holds both the arrival of its request and the end of its work. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "store/store.h"

#define LEASE_NS UINT64_C(1500000000)
/* What the other party waits out, in case the two clocks run at different rates. */
#define LEASE_DEBT_NS (LEASE_NS + LEASE_NS / 16)
#define FOR_GOOD UINT64_MAX

/* It runs while the machine is suspended. */
static inline uint64_t lease_clock_ns(void)
{
    return clock_read_ns(CLOCK_BOOTTIME);
}

struct standing {
    _Atomic uint64_t until_ns; /* when the tenure ends, unless it is extended */
    _Atomic uint32_t tenure;
    atomic_bool takes_writes;
    _Atomic uint64_t unconfirmed; /* the first position that a replica in step may lack */
};

/* 0 between tenures. */
static inline uint32_t standing_tenure(const struct standing *standing)
{
    uint64_t until_ns = standing->until_ns;
    return until_ns == FOR_GOOD || lease_clock_ns() < until_ns ? standing->tenure : 0;
}

/* Whether answers from this tenure wait for nothing and need no further look. */
static inline bool standing_is_alone(const struct standing *standing, uint32_t tenure)
{
    return standing->unconfirmed == FOR_GOOD && standing->until_ns == FOR_GOOD &&
           standing->tenure == tenure;
}

/* For a write's answer. Ask only once the log here has `position`: a replica that joins later is
 * not in step before it has that too. */
static inline enum durability standing_confirms(const struct standing *standing, uint64_t position)
{
    if (position < standing->unconfirmed)
        return DURABILITY_DONE;
    return standing->takes_writes ? DURABILITY_PENDING : DURABILITY_FAILED;
}

/* One thread at a time. 0 ends the tenure, and a later time after its end begins another. */
static inline void standing_extend(struct standing *standing, uint64_t until_ns)
{
    if (until_ns > standing->until_ns && standing_tenure(standing) == 0)
        standing->tenure = standing->tenure % UINT32_MAX + 1;
    standing->until_ns = until_ns;
}
