/* connection.h: one client. Only its loop's thread may call.
 *
 * Calls go from connection_life.c to input.c, which reads, to dispatch.c, which runs commands, to
 * lookups.c, which batches lookups, to here. */
#pragma once

#include "proto/request.h"
#include "server/loop.h"
#include "server/replies.h"
#include "server/transport.h"

enum connection_phase {
    PHASE_SERVING,
    PHASE_ENDING,    /* discards input, and sends the replies that it owes */
    PHASE_LINGERING, /* discards input until the client closes: a reset would destroy replies */
    PHASE_BROKEN,    /* sends nothing more, and closes once no worker or batch refers to it */
};

/* A packed lookup whose keys are looked up while the rest of them arrive. */
struct streamed_lookup {
    struct lookup lookup;  /* its entry is a reference; NULL if there is no stream */
    struct keys rest;      /* the keys still to come */
    struct ticket ticket;  /* for the next key */
    struct buffer offsets; /* a copy, since the request's bytes do not stay */
    struct base_feed feed;
    bool is_warned; /* the last sweep found that its filter's memory is wanted back */
};

/* A command that runs off the loop. */
struct work {
    struct task task;
    const struct command *command; /* NULL if there is none */
    struct call call;
    enum reliance reliance;
    struct buffer reply;
    struct buffer pool; /* empty, or the struct request_pool that it runs */
};

struct connection {
    struct loop *loop;
    uv_poll_t poll;
    int polled_events;
    struct transport transport;
    struct session session;
    enum connection_phase phase;

    struct budget budget;
    struct buffer in; /* received and not yet used, from `in_used_bytes` on */
    size_t in_used_bytes;
    bool in_is_waiting;     /* `in` may hold a whole request that could not run yet */
    bool awaits_answers;    /* that request is a write, behind this connection's lookups */
    bool awaits_login;      /* or a login, which is tried again at the next sweep */
    bool awaits_filter;     /* the stream's, which somebody is holding for long; or replicas */
    bool declined_stream;   /* the unfinished request cannot be streamed */
    bool expects_bulk_keys; /* the last request streamed into slabs, so the next may too */
    bool has_input_ended;
    bool is_refusing; /* its pipeline did not fit: the rest is only counted, and then it ends */
    size_t n_refused; /* requests whose errors are not yet among the replies */
    struct request request;
    struct streamed_lookup stream;
    struct work work;
    struct replies replies;
    size_t n_unanswered_keys;

    uint64_t active_ms;
    uint64_t taken_ms;     /* when it last took replies, or had none to take */
    uint64_t resumed_turn; /* once in a turn, or a fast sender could keep the turn from ending */
    bool is_touched, is_awaiting_log;
    LIST_ENTRY(connection) in_loop, in_touched, in_awaiting_log;
};

/* Has connection_serve() called at the end of this turn. */
static inline void connection_touch(struct connection *connection)
{
    if (!connection->is_touched) {
        connection->is_touched = true;
        LIST_INSERT_HEAD(&connection->loop->touched, connection, in_touched);
    }
}

/* Whether the next request may run now. */
bool connection_is_ready(const struct connection *connection);

bool connection_has_too_many_replies(const struct connection *connection); /* one reason why not */

/* A client that is still writing may never come to read its last replies otherwise. */
static inline bool connection_discards_input(const struct connection *connection)
{
    return connection->phase == PHASE_LINGERING ||
           (connection->phase == PHASE_ENDING && !connection->has_input_ended);
}

/* Whether it should keep to its own share of buffer memory. */
bool connection_must_economise(const struct connection *connection);
bool connection_buffers_are_short(const struct connection *connection); /* the shared ones */

void connection_cancel_stream(struct connection *connection); /* if there is one */

/* Ends the connection after the replies so far and, unless it is NULL, one error. */
void connection_end(struct connection *connection, const char *error);

/* The same, with the error "`what`: " and then the status message. */
void connection_fail(struct connection *connection, const char *what);
