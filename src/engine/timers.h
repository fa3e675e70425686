/* timers.h: deadlines in order. It has no lock, and allocates nothing, so nothing here fails. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Lies inside what it wakes. All zeros is a timer that is not set. */
struct timer {
    int64_t due_ms;
    struct timer *child, *sibling;
    struct timer **link; /* the pointer to this one; NULL if it is not set */
};

struct timers {
    struct timer *first; /* the one due soonest */
};

void timers_set(struct timers *timers, struct timer *timer, int64_t due_ms);
void timers_cancel(struct timers *timers, struct timer *timer); /* need not be set */
