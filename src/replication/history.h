/* history.h: which primary wrote each part of a log, and so whether one log may become another.
 *
 * These are stored and sent as they lie in memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"

enum { HISTORY_MAX_TERMS = 32 };

/* One primary's unbroken run, from `start` to that of the next. */
struct term {
    uint64_t id, start;
    uint64_t epoch; /* rises where Sentinel chose the primary, or its replicas confirmed it */
};

struct history {
    uint64_t lineage;    /* 0 until the data is first replicated */
    uint64_t n_terms;    /* 0 also if the data has come apart from its terms */
    uint64_t last_epoch; /* the latest that the node has had or offered */
    struct term terms[HISTORY_MAX_TERMS];
};

/* The names of a node's --load files, which no log carries, as one block of a Bloom filter. */
struct file_names {
    uint64_t words[16];
};

void file_names_add(struct file_names *names, struct bytes name);
bool file_names_include(const struct file_names *names, const struct file_names *others);

/* What a node has. */
struct holding {
    struct history history;
    uint64_t position, n_filters;
    uint64_t token; /* changes whenever its log may come to be another */
    struct file_names files;
};

bool history_is_valid(const struct history *history);
uint64_t history_epoch_at(const struct history *history, uint64_t position);

uint64_t history_epoch_after(uint64_t epoch);
void history_begin_term(struct history *history, uint64_t position, uint64_t epoch);

/* What an operator's REPLICAOF lets a replica give up. */
enum { MAY_LOSE_UNRELATED = 1, MAY_LOSE_LATER = 2 };

enum verdict {
    VERDICT_RESUME,    /* its log is the start of the other's */
    VERDICT_COPY,      /* it is not, and nothing that was acknowledged goes with it */
    VERDICT_LATER,     /* it may have acknowledged writes that the other lacks */
    VERDICT_UNRELATED, /* the same, and they never shared any data */
};

enum verdict history_judge(const struct holding *follower, const struct holding *leader,
                           uint64_t may_lose);

static inline bool verdict_follows(enum verdict verdict)
{
    return verdict == VERDICT_RESUME || verdict == VERDICT_COPY;
}
