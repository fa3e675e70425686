/* idle_batchers.h: batchers kept between blocking lookups. Any thread may call, and none waits. */
#pragma once

#include <stdatomic.h>

#include "filter/filter.h"

enum { MAX_IDLE_BATCHERS = 64 };

/* All zeros is empty. Each core starts at a place of its own, so that callers seldom meet. */
struct idle_batchers {
    struct {
        _Alignas(LINE_BYTES) struct batcher *_Atomic batcher;
    } places[MAX_IDLE_BATCHERS];
};

struct batcher *idle_batchers_take(struct idle_batchers *idle); /* NULL if there is none */
void idle_batchers_put(struct idle_batchers *idle, struct batcher *batcher); /* or frees it */
void idle_batchers_free(struct idle_batchers *idle);
