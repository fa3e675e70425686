/* access.h: one caller's way into the engine. Any thread may call. */
#pragma once

#include "filter/filter.h"
#include "gpu/gpu.h"
#include "store/store.h"

struct engine;
struct entry;

/* Start with all but `engine` zero. */
struct access {
    struct engine *engine;
    struct transaction *transaction;
    /* Raised by each call whose answer rests on the log. Tell no client that answer before
     * engine_durability() allows it. Stays 0 if there is nothing to wait for. */
    uint64_t log_position;
    uint64_t caller; /* tells connections apart, where a call says that it needs to */
    bool is_long;    /* the caller expects to hold its locks for over a few milliseconds */

    /* The engine's own. */
    bool is_freeing;       /* its write gives memory back, so it awaits none */
    struct gate *gate;     /* set between quick_begin() and quick_end() */
    struct entry *entered; /* a reference, if that is an entry's gate */
    struct bytes entered_name;
    bool has_closed_gates;
};

static inline void access_rests_on(struct access *access, uint64_t log_position)
{
    access->log_position = max_u64(access->log_position, log_position);
}

enum engine_choice { ENGINE_AUTO, ENGINE_CPU, ENGINE_GPU };
