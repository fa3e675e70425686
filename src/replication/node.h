/* node.h: the inside of a struct replication.
 *
 * Calls go from replication.c, whose thread carries out the role, to following.c or replicas.c, to
 * link.c and node.c. A *turn* is one role under one primary: what a thread began in an earlier turn
 * changes nothing any more. */
#pragma once

#include "engine/following.h"
#include "replication/replication.h"
#include "replication/stored_role.h"
#include "store/disk.h"

#define MS_NS UINT64_C(1000000)
#define PULSE_NS (100 * MS_NS)

enum { MAX_LINKS = 3 };

/* A replica as its primary sees it. */
struct replica {
    uint64_t node; /* 0 if the place is free */
    struct address address;
    bool is_async, is_copying, is_replaced, is_blank;
    bool is_awaited; /* writes wait for it */
    bool is_late;    /* it gets no lease, and goes when its last has ended */
    uint64_t position, offer;
    uint64_t joined_at;     /* what may have been acknowledged before it was awaited */
    uint64_t goal, goal_ns; /* where the log was at that time, for telling how far it lags */
    uint64_t heard_ns, leased_until_ns, promised_until_ns;
};

struct replication {
    _Alignas(LINE_BYTES) struct standing standing; /* changed under the mutex */

    _Alignas(LINE_BYTES) struct replication_options options;
    struct engine *engine;
    struct store *store; /* NULL if there is none, and then no thread either */
    uint64_t node;
    pthread_t thread;

    /* The thread's own. */
    struct applier *applier;
    bool wants_copy; /* the other node's log no longer reaches back to this one's end */
    bool has_toiled; /* the last attempt failed on a copy */

    pthread_mutex_t role_mutex; /* held to change the role, and taken first */
    pthread_mutex_t mutex;      /* guards the rest, and is never held for the disk or a peer */
    pthread_cond_t changed;
    struct stored_role role;
    _Atomic uint64_t turn, token;
    uint64_t turn_ns, settled_turn;
    bool is_stopping;
    int links[MAX_LINKS];    /* sockets to shut down when the turn ends, or -1 */
    uint64_t gave_until_ns;  /* when every lease and promise that it has given is over */
    uint64_t quiet_until_ns; /* the same, for those of earlier turns and runs */
    uint64_t n_copies, n_resumes, n_dropped;
    char problem[sizeof(struct replication_report){0}.problem];

    /* A primary's. */
    uint64_t opened_ns;
    bool is_open;           /* its term has begun */
    bool is_promoted;       /* in this run */
    struct address doubter; /* without --min-replicas, its replica that has writes which it lacks */
    bool has_source;        /* a replica that has what it lacks */
    struct address source_address;
    struct holding source;
    struct replica replicas[REPLICATION_MAX_REPLICAS];

    /* A replica's, and those of a primary while it has a source. */
    bool is_linked, is_copying, lacks_copy, is_told_behind;
    uint64_t heard_ns, primary_position;
};

/* ---- node.c: with the mutex held ---- */

static inline bool node_is_replica(const struct replication *self)
{
    return self->role.primary.port != 0;
}

bool node_is_whole(const struct replication *self);
struct holding node_holding(const struct replication *self);
void node_wait(struct replication *self, uint64_t for_ns); /* or until anything changes */
void node_begin_turn(struct replication *self);            /* call store_notify() afterwards */
void node_break_links(struct replication *self);
void node_set_copying(struct replication *self, bool is_copying);

/* ---- node.c: without it ---- */

static inline enum status fail_turn_over(void)
{
    return fail_with(STATUS_BUSY, "the role has changed");
}

/* Blocks while it stores the history, unless the turn is over. Taking its primary's uses up what
 * REPLICAOF allowed. */
enum status node_save_history(struct replication *self, uint64_t turn,
                              const struct history *history, bool is_primarys);
void node_note_problem(struct replication *self, uint64_t turn, const struct address *peer);

/* ---- replicas.c: with the mutex held ---- */

/* Drops those that are due, and brings the standing up to date. True if replies may be decided. */
bool replicas_review(struct replication *self);
bool replicas_allow_term(const struct replication *self, uint64_t *epoch); /* whether one is due */
void replicas_report(const struct replication *self, struct replication_report *out);

/* ---- following.c: for the thread, without it ---- */

/* Has the engine ready to apply, with all that it wrote itself synced. */
enum status following_prepare(struct replication *self);

/* Follows the primary until something fails or the turn ends. */
enum status following_run(struct replication *self, uint64_t turn, const struct address *primary);

/* Takes all that `holding` says the node at `address` has. */
enum status following_catch_up(struct replication *self, uint64_t turn,
                               const struct address *address, const struct holding *holding);
