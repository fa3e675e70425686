/* connection.c: whether a connection takes requests, for now and for good. */
#include "server/connection.h"

enum {
    /* Many clients write a whole pipeline before they read: an early pause would deadlock. */
    MAX_UNSENT_BYTES = 64 * 1024 * 1024,
    MAX_SLOTS = 16384,
};

bool connection_buffers_are_short(const struct connection *connection)
{
    const struct budget *shared = connection->loop->setup->options.shared_buffers;
    return shared->used_bytes > shared->limit_bytes / 2;
}

bool connection_must_economise(const struct connection *connection)
{
    return connection->session.role == ROLE_NONE || connection_buffers_are_short(connection);
}

static bool has_too_many_replies(const struct connection *connection)
{
    size_t unsent_bytes = replies_unsent_bytes(&connection->replies);
    size_t slot_bytes = connection->replies.slots.size + connection->replies.groups.size;
    if (unsent_bytes + slot_bytes <= connection->budget.limit_bytes / 4)
        return false;
    /* A stream's own reply cannot drain until the rest of its request is read. */
    if (connection->stream.lookup.entry)
        return false;
    return replies_n_slots(&connection->replies) >= MAX_SLOTS || unsent_bytes >= MAX_UNSENT_BYTES ||
           connection_must_economise(connection);
}

static bool is_held_for_answers(const struct connection *connection)
{
    return connection->n_unanswered_keys > 0 &&
           (connection->awaits_answers || batcher_is_backed_up(connection->loop->batcher));
}

bool connection_is_ready(const struct connection *connection)
{
    return connection->phase == PHASE_SERVING && !connection->work.command &&
           !connection->awaits_login && !connection->awaits_filter &&
           !is_held_for_answers(connection) && !has_too_many_replies(connection);
}

void connection_cancel_stream(struct connection *connection)
{
    if (connection->stream.lookup.entry)
        replies_cancel_lookup(&connection->replies);
    entry_release(connection->stream.lookup.entry);
    connection->stream.lookup.entry = NULL;
}

void connection_end(struct connection *connection, const char *error)
{
    if (connection->phase != PHASE_SERVING)
        return;
    connection->phase = PHASE_ENDING;
    connection_cancel_stream(connection);
    if (error) {
        loop_count(&connection->loop->counts.n_protocol_errors, 1);
        struct replies *replies = &connection->replies;
        replies->out.failed = replies->slots.failed = false;
        resp_error(&(struct resp_writer){&replies->out, RESP2}, "ERR %s", error);
    }
    connection_touch(connection);
}

void connection_fail(struct connection *connection, const char *what)
{
    status_describe("%s: %s", what, status_message());
    connection_end(connection, status_message());
}
