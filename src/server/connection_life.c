/* connection_life.c: opening, sending, pausing and closing. */
#include "server/connection_life.h"

#include <stdlib.h>

#include "base/clock.h"
#include "server/input.h"
#include "server/lookups.h"

enum {
    IDLE_MS = 1000,           /* after which spare buffers go back */
    CROWDED_STALL_MS = 5000,  /* the stall limit while buffer memory is short */
    LINGER_MS = 5000,         /* for a client to take a final error */
    STOP_READING_MS = 1000,   /* after a stop request, for requests that are on their way */
    STOP_DEADLINE_MS = 10000, /* and for clients to take their replies */
};

static bool is_over_own_share(const struct connection *connection)
{
    return connection->budget.used_bytes > connection->budget.limit_bytes;
}

static bool is_mid_request(const struct connection *connection)
{
    return connection->in.size > connection->in_used_bytes || connection->stream.lookup.entry;
}

/* A worker's command keeps the tenure in which it began. */
static void note_tenure(struct connection *connection)
{
    if (!connection->work.command)
        connection->replies.tenure = standing_tenure(connection->replies.standing);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    connection->loop->may_sleep = false;
    note_tenure(connection);
    if (status < 0)
        connection->phase = PHASE_BROKEN;
    else if ((events & UV_READABLE) || connection->transport.read_awaits_room)
        input_read(connection);
    connection_touch(connection);
}

bool connection_open(struct loop *loop, int fd)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return false;
    struct loop_setup *setup = loop->setup;
    if (uv_poll_init_socket(&loop->uv, &connection->poll, fd) != 0) {
        free(connection);
        return false;
    }
    connection->loop = loop;
    connection->poll.data = connection;
    connection->budget.limit_bytes = setup->own_buffer_bytes;
    connection->budget.overflow = setup->options.shared_buffers;
    connection->in.budget = connection->request.args.budget = connection->work.reply.budget =
        &connection->budget;
    connection->active_ms = uv_now(&loop->uv);
    connection->stream.offsets.budget = connection->work.pool.budget = &connection->budget;
    replies_init(&connection->replies, &connection->budget, setup->replication);
    if (!transport_open(&connection->transport, fd, setup->tls))
        connection->phase = PHASE_BROKEN;
    session_open(&connection->session, setup->service, &connection->budget, fd);
    LIST_INSERT_HEAD(&loop->connections, connection, in_loop);
    connection_touch(connection);
    return true;
}

static void free_input(struct connection *connection)
{
    buffer_free(&connection->in);
    buffer_free(&connection->stream.offsets);
    buffer_free(&connection->request.args);
    request_reset(&connection->request);
    connection->in_used_bytes = 0;
}

static void await_log(struct connection *connection, bool awaits)
{
    if (awaits && !connection->is_awaiting_log)
        LIST_INSERT_HEAD(&connection->loop->awaiting_log, connection, in_awaiting_log);
    else if (!awaits && connection->is_awaiting_log)
        LIST_REMOVE(connection, in_awaiting_log);
    connection->is_awaiting_log = awaits;
}

static void on_closed(uv_handle_t *poll)
{
    free(poll->data);
}

static void close_now(struct connection *connection)
{
    connection_cancel_stream(connection);
    await_log(connection, false);
    LIST_REMOVE(connection, in_loop);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    session_close(&connection->session);
    free_input(connection);
    replies_free(&connection->replies);
    connection->loop->n_connections--;
    transport_close(&connection->transport);
}

/* Each request gets the error, since clients that read fewer replies than they expect report only
 * the lost connection. They are made as the client reads, so they take no memory. */
static void add_refusals(struct connection *connection)
{
    struct replies *replies = &connection->replies;
    for (; connection->n_refused > 0 &&
           replies_unsent_bytes(replies) < connection->budget.limit_bytes / 4;
         connection->n_refused--)
        resp_error(&(struct resp_writer){&replies->out, RESP2},
                   "ERR not run: this pipeline's unread replies have used up their part of "
                   "--max-buffer-memory; send fewer commands before reading");
}

static void send_replies(struct connection *connection)
{
    struct loop *loop = connection->loop;
    struct replies *replies = &connection->replies;
    bool awaits_log = replies_release(replies, loop->setup->engine);
    if (awaits_log) {
        /* Look again after asking for news, in case the sync came in between. */
        loop->wants_log_news = true;
        awaits_log = replies_release(replies, loop->setup->engine);
    }
    await_log(connection, awaits_log);

    struct bytes ready = replies_sendable(replies);
    ssize_t n_bytes =
        ready.size ? transport_write(&connection->transport, ready.data, ready.size) : 0;
    if (n_bytes < 0 || replies_failed(replies)) {
        connection->phase = PHASE_BROKEN;
    } else if (n_bytes > 0) {
        replies_mark_sent(replies, (size_t)n_bytes);
        loop_count(&loop->counts.sent_bytes, (uint64_t)n_bytes);
        connection->active_ms = uv_now(&loop->uv);
    }
    if (n_bytes > 0 || ready.size == 0)
        connection->taken_ms = uv_now(&loop->uv);
    add_refusals(connection);
}

static bool owes_replies(const struct connection *connection)
{
    return connection->work.command || replies_unsent_bytes(&connection->replies) > 0 ||
           replies_n_slots(&connection->replies) > 0 || connection->n_refused > 0;
}

/* Only once all else has left, so that a subscriber that does not read piles nothing up. */
static void send_hellos(struct connection *connection)
{
    struct session *session = &connection->session;
    if (!session->hello.is_subscribed || owes_replies(connection))
        return;
    hello_deliver(service_hello_channel(session->service), &session->hello,
                  &(struct resp_writer){&connection->replies.out, session->protocol});
    send_replies(connection);
}

/* A stopping server answers what has arrived, and gives a request on its way a moment. */
static void wind_down(struct connection *connection)
{
    struct loop *loop = connection->loop;
    if (!connection->awaits_login &&
        (connection->in_is_waiting || !connection_is_ready(connection)))
        return;
    bool is_late = uv_now(&loop->uv) - loop->stop_started_ms >= STOP_READING_MS;
    if (is_late || !(is_mid_request(connection) || transport_has_input(&connection->transport)))
        connection_end(connection, NULL);
}

static void finish_output(struct connection *connection)
{
    transport_end_output(&connection->transport);
    connection->phase = PHASE_LINGERING;
    connection->active_ms = uv_now(&connection->loop->uv);
}

static void poll_for(struct connection *connection, int events)
{
    if (events != connection->polled_events)
        uv_poll_start(&connection->poll, events, on_ready);
    connection->polled_events = events;
}

static void update_polling(struct connection *connection)
{
    int events = replies_sendable(&connection->replies).size > 0 ? UV_WRITABLE : 0;
    if (connection_discards_input(connection) || connection_is_ready(connection))
        events |= connection->transport.read_awaits_room ? UV_WRITABLE : UV_READABLE;
    poll_for(connection, events);
}

static bool needs_sweeps(const struct connection *connection)
{
    return connection->phase != PHASE_SERVING || connection->work.command ||
           connection->loop->stop_started_ms || is_mid_request(connection) ||
           is_over_own_share(connection) || connection->session.role == ROLE_NONE ||
           transport_is_handshaking(&connection->transport) || owes_replies(connection);
}

static bool can_resume(const struct connection *connection)
{
    return connection_is_ready(connection) &&
           (connection->in_is_waiting || transport_has_hidden_input(&connection->transport));
}

static void await_events(struct connection *connection, bool resumes_next_turn)
{
    update_polling(connection);
    if (needs_sweeps(connection))
        connection->loop->wants_sweep = true;
    if (resumes_next_turn) {
        connection->is_touched = true;
        LIST_INSERT_HEAD(&connection->loop->deferred, connection, in_touched);
    }
}

void connection_serve(struct connection *connection)
{
    if (connection->phase <= PHASE_ENDING)
        send_replies(connection);
    if (connection->phase == PHASE_SERVING)
        send_hellos(connection);
    LIST_REMOVE(connection, in_touched);
    connection->is_touched = false;

    bool resumes = can_resume(connection);
    if (resumes && connection->resumed_turn != connection->loop->n_turns) {
        connection->resumed_turn = connection->loop->n_turns;
        note_tenure(connection);
        input_resume(connection);
        connection_touch(connection);
    }
    if (connection->loop->stop_started_ms)
        wind_down(connection);
    if (connection->is_refusing && !owes_replies(connection) && !is_mid_request(connection))
        connection_end(connection, NULL);
    if (connection->is_touched)
        return;

    if (connection->phase == PHASE_ENDING && !owes_replies(connection))
        finish_output(connection);
    if (connection->phase == PHASE_LINGERING && connection->loop->stop_started_ms &&
        transport_is_settled(&connection->transport))
        connection->phase = PHASE_BROKEN;
    if (connection->phase != PHASE_SERVING && !connection->work.command)
        free_input(connection);
    if (connection->phase != PHASE_BROKEN)
        await_events(connection, resumes);
    else if (connection->work.command || connection->n_unanswered_keys > 0)
        poll_for(connection, 0);
    else
        close_now(connection);
}

/* Whether it waits for us to read, while we wait for it to. */
static bool is_deadlocked(const struct connection *connection)
{
    return connection->phase == PHASE_SERVING && !connection->work.command &&
           connection_has_too_many_replies(connection) &&
           transport_has_input(&connection->transport);
}

static void start_refusing(struct connection *connection)
{
    loop_count(&connection->loop->counts.n_protocol_errors, 1);
    connection->is_refusing = true;
    connection->active_ms = uv_now(&connection->loop->uv);
}

static void enforce_time_limits(struct connection *connection, uint64_t now_ms)
{
    const struct loop *loop = connection->loop;
    uint64_t idle_ms = now_ms - connection->active_ms;
    uint64_t stall_ms = 1000 * loop->setup->options.stall_timeout_s;
    bool is_crowding = is_over_own_share(connection) && connection_buffers_are_short(connection);
    bool is_stalled = idle_ms >= (is_crowding ? min_u64(stall_ms, CROWDED_STALL_MS) : stall_ms);
    bool is_unread = replies_sendable(&connection->replies).size > 0;
    bool is_overdue =
        !connection->work.command &&
        (clock_monotonic_ns() - connection->session.logged_out_ns) / 1000000 >= stall_ms;
    bool is_ending = connection->phase == PHASE_ENDING || connection->is_refusing;

    if (is_unread && is_stalled && connection->session.role != ROLE_NONE &&
        is_deadlocked(connection))
        start_refusing(connection);
    else if ((loop->stop_started_ms && now_ms - loop->stop_started_ms >= STOP_DEADLINE_MS) ||
             (connection->phase == PHASE_LINGERING && idle_ms >= LINGER_MS) ||
             (is_overdue && transport_is_handshaking(&connection->transport)) ||
             (is_unread && is_stalled && (is_crowding || is_ending)))
        connection->phase = PHASE_BROKEN;
    else if (connection->work.command)
        return;
    else if (is_overdue && connection->session.role == ROLE_NONE)
        connection_end(connection, "no AUTH within the time that --stall-timeout allows");
    else if (is_stalled && is_mid_request(connection) && connection_is_ready(connection))
        connection_end(connection, "the request stalled before its end; see --stall-timeout");
    else if (is_stalled && is_crowding && connection->session.in_multi)
        connection_end(connection, "MULTI stalled before its EXEC while buffer memory was short");
}

bool connection_sweep(struct connection *connection)
{
    if (!needs_sweeps(connection))
        return false;
    uint64_t now_ms = uv_now(&connection->loop->uv);
    enforce_time_limits(connection, now_ms);
    lookups_sweep_stream(connection);
    connection->awaits_login = false;
    if (now_ms - connection->active_ms >= IDLE_MS || connection_buffers_are_short(connection)) {
        if (!is_mid_request(connection) && !connection->work.command)
            free_input(connection);
        if (!owes_replies(connection))
            replies_free(&connection->replies);
    }
    /* One that was paused for lack of memory gets no event when others give some back. */
    if (connection->phase != PHASE_SERVING || connection->loop->stop_started_ms ||
        !(connection->polled_events & UV_READABLE))
        connection_touch(connection);
    return true;
}
