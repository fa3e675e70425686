/* handles.h: what the public API's opaque types hold, and how they outlast a fork. */
#pragma once

#include "engine/locking.h"
#include "filterd/filter.h"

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

enum status handles_check_own(const struct filterd_engine *engine); /* fails if it is inherited */
enum status handles_check_writable(const struct filterd_filter *filter);

/* Any call that may read all of a filter's tables does this first. */
enum status handles_read_all(const struct filterd_filter *filter);

/* These keep the entry until handles_end_use(), which must follow even a failure. A lookup reads
 * what it needs of a read-only filter's file itself. */
enum status handles_begin_lookup(struct filterd_filter *filter);
enum status handles_begin_use(struct filterd_filter *filter, bool writes);
enum filterd_status handles_end_use(struct filterd_filter *filter, enum status status);

static inline struct access access_to(const struct filterd_filter *filter)
{
    return (struct access){.engine = filter->owner->engine};
}

static inline enum filterd_status public_status(enum status status)
{
    return (enum filterd_status)status;
}

static inline enum status take_format(unsigned type, struct key_format *out)
{
    *out = type < FILTERD_KEY_WORDS_BASE ? key_format_of(type, 0)
           : type < FILTERD_KEY_KMERS_BASE
               ? key_format_of(KEY_WORDS, type - FILTERD_KEY_WORDS_BASE)
               : key_format_of(KEY_KMERS, type - FILTERD_KEY_KMERS_BASE);
    return key_format_check(*out);
}
