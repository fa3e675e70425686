/* loop.h: one thread, its libuv loop, and the connections that it serves.
 *
 * In each turn it reads what is ready, flushes the lookups that this gave, and sends replies. */
#pragma once

#include <openssl/types.h>
#include <sys/queue.h>
#include <uv.h>

#include "base/spin.h"
#include "engine/lookup/batcher.h"
#include "server/session.h"
#include "server/workers.h"

enum {
    LOOP_READ_BYTES = 256 * 1024, /* for one connection in one turn, so that none starves */
    LOOP_CARRY_BYTES = 16 * 1024, /* an unfinished request up to this size is copied back in */
    LOOP_POOLED_ITEMS = 256,
    LOOP_POOLED_LOOKUPS = 64, /* so few that, like one, they do not queue for the card */
};

/* What the loops of one server share. */
struct loop_setup {
    struct server_options options; /* with the defaults filled in */
    struct engine *engine;
    struct replication *replication;
    struct service *service;
    struct workers *workers;
    SSL_CTX *tls;
    uint64_t own_buffer_bytes; /* each connection may hold this much, whatever the others do */
};

/* Written by the loop's thread alone. */
struct loop_counts {
    _Atomic uint64_t n_commands, n_protocol_errors, received_bytes, sent_bytes, n_wakeups;
};

static inline void loop_count(_Atomic uint64_t *counter, uint64_t n)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + n,
                          memory_order_relaxed);
}

/* The filter that was last asked for, to spare the catalog's lock. Dropped at the turn's end. */
struct recent_entry {
    struct access access; /* quick, and its `entered` is the filter */
    uint64_t catalog_version;
    size_t name_bytes;
    char name[256];
};

/* Single adds, or single lookups, of one filter that follow each other in one read. Run as a batch,
 * they share their checks, a lock and a commit, and their cache misses overlap. */
struct request_pool {
    const struct command *command; /* NULL if it is empty */
    struct access access;          /* quick, if the loop runs it */
    struct lookup lookup;          /* of lookups: the first's */
    size_t n_items;
    struct bytes args[2 + LOOP_POOLED_ITEMS]; /* the command's name, the filter's, and the items */
    char bad_request[STATUS_MESSAGE_BYTES];   /* why the one after them does not parse, or empty */
};

struct command;
struct connection;
LIST_HEAD(connection_list, connection);

struct loop {
    struct loop_setup *setup;
    uv_loop_t uv;
    uv_async_t wakeup;
    uv_check_t turn_end;
    uv_idle_t polling;             /* active while the loop must not sleep */
    uv_timer_t sweep, retry;       /* for connection_sweep(), and for those that await a filter */
    bool wants_sweep, wants_retry; /* the turn's end starts that timer */
    pthread_t thread;
    struct batcher *batcher;
    struct recent_entry recent;
    struct request_pool pool;
    struct connection_list connections;
    struct connection_list touched;      /* have something to do at the turn's end */
    struct connection_list deferred;     /* count as touched, but from the next turn */
    struct connection_list awaiting_log; /* their next reply does */
    uint64_t stop_started_ms;            /* 0 while serving */
    uint64_t n_turns;
    struct spin log_spin, request_spin;
    uint64_t earlier_bytes; /* received before this turn */
    bool read_little;       /* in the last turn that read anything */
    struct loop_counts counts;

    /* Other threads use these. */
    pthread_mutex_t inbox_lock;
    struct buffer inbox; /* int[]: accepted sockets */
    struct task *done;   /* by workers, for this loop */
    _Atomic uint64_t n_connections;
    atomic_bool may_sleep, wants_log_news, has_log_news, has_hello, wants_stop;

    char read_buffer[LOOP_CARRY_BYTES + LOOP_READ_BYTES];
};

enum status loop_start(struct loop_setup *setup, struct loop **out);

/* Any thread may call these, until loop_free(). */
bool loop_adopt(struct loop *loop, int fd); /* takes the socket if true */
void loop_note_log_progress(struct loop *loop);
void loop_request_stop(struct loop *loop);
static inline void loop_wake(struct loop *loop)
{
    uv_async_send(&loop->wakeup);
}

void loop_join(struct loop *loop);
void loop_free(struct loop *loop);
