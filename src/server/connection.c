/* connection.c: whether a connection takes requests, for now and for good. */
#include "server/connection.h"

enum {
    PACED_UNSENT_BYTES = 64 * 1024 * 1024,
    NOT_READING_MS = 250,
    MAX_HELD_REPLIES = 16384,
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

/* Many clients write a whole pipeline before they read, and a pause would deadlock with that. So
 * one that takes no replies goes on, unless its buffer's next growth would make memory short. */
static bool may_outrun_its_reading(const struct connection *connection)
{
    const struct budget *shared = connection->loop->setup->options.shared_buffers;
    const struct buffer *out = &connection->replies.out;
    return uv_now(&connection->loop->uv) - connection->taken_ms >= NOT_READING_MS &&
           shared->used_bytes + out->size + out->size / 2 < shared->limit_bytes / 2 + out->capacity;
}

bool connection_has_too_many_replies(const struct connection *connection)
{
    size_t unsent_bytes = replies_unsent_bytes(&connection->replies);
    size_t slot_bytes = connection->replies.slots.size + connection->replies.groups.size;
    if (unsent_bytes + slot_bytes <= connection->budget.limit_bytes / 4)
        return false;
    /* A stream's own reply cannot drain until the rest of its request is read. */
    if (connection->stream.lookup.entry || connection->is_refusing)
        return false;
    return connection->replies.n_held >= MAX_HELD_REPLIES ||
           connection_must_economise(connection) ||
           (unsent_bytes >= PACED_UNSENT_BYTES && !may_outrun_its_reading(connection));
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
           !is_held_for_answers(connection) && !connection_has_too_many_replies(connection);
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
