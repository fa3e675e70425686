/* handles.h: what the public API's opaque types hold, and how they outlast a fork. */
#pragma once

#include "engine/locking.h"

struct filterd_engine {
    struct engine *engine;
    _Atomic uint64_t n_filters_made;
    unsigned n_forks; /* handles_n_forks when it was opened */
};

struct filterd_filter {
    struct filterd_engine *owner;
    char name[32];
    struct entry *entry;
    struct lazy_file *file; /* NULL unless it is read-only */
    struct rwlock lock;     /* guards `entry`, which a clear replaces. Taken before the entry's */
    struct filterd_filter *prev, *next;
};

extern unsigned handles_n_forks; /* between the first process and this one */

/* Whether it came through a fork, and so without its threads and its card. */
static inline bool handles_are_inherited(const struct filterd_engine *engine)
{
    return engine->n_forks != handles_n_forks;
}

/* In between these, a forked child can look keys up in the filter. Any thread may call. */
void handles_enlist(struct filterd_filter *filter);
void handles_delist(struct filterd_filter *filter);
