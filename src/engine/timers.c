/* timers.c: a pairing heap. No timer is due before its parent. */
#include "engine/timers.h"

#include <stddef.h>

static void put(struct timer **link, struct timer *timer)
{
    *link = timer;
    if (timer)
        timer->link = link;
}

/* Joins two heaps, either of which may be empty. The result's sibling and link are void. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *parent = b->due_ms < a->due_ms ? b : a;
    struct timer *child = parent == a ? b : a;
    put(&child->sibling, parent->child);
    put(&parent->child, child);
    return parent;
}

/* In pairs from the left, then from the right: that order gives the logarithmic cost. */
static struct timer *meld_siblings(struct timer *timer)
{
    struct timer *pairs = NULL;
    while (timer) {
        struct timer *rest = timer->sibling ? timer->sibling->sibling : NULL;
        struct timer *pair = meld(timer, timer->sibling);
        pair->sibling = pairs;
        pairs = pair;
        timer = rest;
    }
    struct timer *heap = NULL;
    while (pairs) {
        struct timer *rest = pairs->sibling;
        heap = meld(heap, pairs);
        pairs = rest;
    }
    return heap;
}

static void add_heap(struct timers *timers, struct timer *heap)
{
    put(&timers->first, meld(timers->first, heap));
    if (timers->first)
        timers->first->sibling = NULL;
}

void timers_set(struct timers *timers, struct timer *timer, int64_t due_ms)
{
    timers_cancel(timers, timer);
    *timer = (struct timer){.due_ms = due_ms};
    add_heap(timers, timer);
}

void timers_cancel(struct timers *timers, struct timer *timer)
{
    if (!timer->link)
        return;
    put(timer->link, timer->sibling);
    timer->link = NULL;
    add_heap(timers, meld_siblings(timer->child));
}
