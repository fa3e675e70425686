/* idle_batchers.c: a ring of places, searched from the caller's core. */
#include "engine/lookup/idle_batchers.h"

#include <sched.h>

#include "engine/lookup/batcher.h"

struct batcher *idle_batchers_take(struct idle_batchers *idle)
{
    struct batcher *batcher = NULL;
    for (unsigned i = 0, core = (unsigned)sched_getcpu(); !batcher && i < MAX_IDLE_BATCHERS; i++) {
        struct batcher *_Atomic *place = &idle->places[(core + i) % MAX_IDLE_BATCHERS].batcher;
        batcher = *place ? atomic_exchange(place, NULL) : NULL;
    }
    return batcher;
}

void idle_batchers_put(struct idle_batchers *idle, struct batcher *batcher)
{
    for (unsigned i = 0, core = (unsigned)sched_getcpu(); batcher && i < MAX_IDLE_BATCHERS; i++)
        batcher = atomic_exchange(&idle->places[(core + i) % MAX_IDLE_BATCHERS].batcher, batcher);
    batcher_free(batcher);
}

void idle_batchers_free(struct idle_batchers *idle)
{
    for (struct batcher *batcher; (batcher = idle_batchers_take(idle));)
        batcher_free(batcher);
}
