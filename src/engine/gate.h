/* gate.h: keeps threads that must not wait away from locks that will be held for long.
 *
 * An event loop enters a gate before it takes the locks behind it, and hands the work to another
 * thread if it is closed. Whoever will hold those locks for long first closes the gate, and lets
 * those inside leave. A gate guards no data: a mistake here costs only time. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

struct gate {
    _Atomic uint16_t n_inside, n_closers;
};

/* For a thread that is inside already, or may wait. */
static inline void gate_stay(struct gate *gate)
{
    gate->n_inside++;
}

static inline void gate_leave(struct gate *gate)
{
    gate->n_inside--;
}

static inline bool gate_enter(struct gate *gate)
{
    gate_stay(gate);
    if (gate->n_closers == 0)
        return true;
    gate_leave(gate);
    return false;
}

static inline void gate_close(struct gate *gate)
{
    gate->n_closers++;
}

/* Gives up after about a second: lookups on a stalled card stay inside. */
static inline void gate_await_empty(struct gate *gate)
{
    for (unsigned n_naps = 0; gate->n_inside > 0 && n_naps < 10000; n_naps++)
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

static inline void gate_open(struct gate *gate)
{
    gate->n_closers--;
}
