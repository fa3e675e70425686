/* replication.c: the commands that change and show a role, and those that replicas send. */
#include <netdb.h>
#include <poll.h>

#include "replication/stored_role.h"
#include "server/commands/call.h"

static struct replication *replication_of(const struct call *call)
{
    return server_replication(call->session->server);
}

static void run_replicaof(struct call *call)
{
    const struct bytes *args = call->args;
    struct address primary;
    uint64_t port;
    bool promotes = bytes_is_word(args[1], "NO") && bytes_is_word(args[2], "ONE");
    if (!promotes &&
        !(text_to_u64(args[2], &port) && address_set(&primary, args[1].data, args[1].size, port)))
        resp_error(&call->reply, "ERR give a host and a port from 1 to 65535, or NO ONE");
    else if (!promotes && server_port(call->session->server) == 0)
        resp_error(&call->reply, "ERR " SERVER_REPLICATION_NEEDS_TCP);
    else /* a transaction may hold locks that the change waits for */
        reply_ok_or_failure(call, replication_set_primary(replication_of(call),
                                                          promotes ? NULL : &primary,
                                                          !call->access.transaction));
}

static void run_role(struct call *call)
{
    static const char *const links[] = {
        [LINK_DOWN] = "connect", [LINK_COPYING] = "sync", [LINK_UP] = "connected"};
    struct replication_report report;
    replication_report(replication_of(call), &report);
    if (report.is_replica) {
        resp_array(&call->reply, 5);
        reply_field(call, "slave", report.primary.host);
        reply_count(call, report.primary.port);
        reply_text(call, links[report.link]);
        reply_count(call, report.position);
        return;
    }
    resp_array(&call->reply, 3);
    reply_text(call, "master");
    reply_count(call, report.position);
    resp_array(&call->reply, report.n_replicas);
    for (size_t i = 0; i < report.n_replicas; i++) {
        resp_array(&call->reply, 3);
        reply_text(call, report.replicas[i].address.host);
        reply_text(call, text_decimal(report.replicas[i].address.port).text);
        reply_text(call, text_decimal(report.replicas[i].position).text);
    }
}

/* ---- WAIT ---- */

static bool parse_wait(const struct call *call, uint64_t *n_replicas, uint64_t *timeout_ms)
{
    return text_to_u64(call->args[1], n_replicas) && text_to_u64(call->args[2], timeout_ms);
}

static size_t n_up_to_date(const struct call *call)
{
    return replicas_count_at(replication_of(call),
                             max_u64(call->session->written_position, call->access.log_position));
}

static bool is_replica(const struct call *call)
{
    struct replication_report report;
    replication_report(replication_of(call), &report);
    return report.is_replica;
}

static bool lacks_replicas(struct call *call)
{
    struct session *session = call->session;
    struct pollfd hangup = {.fd = session->fd, .events = POLLRDHUP};
    uint64_t n_replicas, timeout_ms, now_ms = clock_monotonic_ns() / 1000000;
    if (session->waits_since_ms == 0)
        session->waits_since_ms = now_ms;
    if (parse_wait(call, &n_replicas, &timeout_ms) && n_up_to_date(call) < n_replicas &&
        (timeout_ms == 0 || now_ms - session->waits_since_ms <= timeout_ms) && !is_replica(call) &&
        poll(&hangup, 1, 0) == 0)
        return true;
    session->waits_since_ms = 0;
    return false;
}

static void run_wait(struct call *call)
{
    if (!parse_wait(call, &(uint64_t){0}, &(uint64_t){0}))
        reply_not_an_integer(call);
    else if (is_replica(call))
        resp_error(&call->reply, "ERR WAIT cannot be used with replica instances");
    else
        reply_count(call, n_up_to_date(call));
}

/* ---- From replicas: replication/messages.h ---- */

static void reply_message(struct call *call, enum status status, struct bytes message)
{
    if (status == STATUS_OK)
        resp_bulk(&call->reply, message);
    else if (status == STATUS_BUSY)
        resp_error(&call->reply, "TRYAGAIN %s", status_message());
    else
        reply_failure(call, status);
}

static void run_follow(struct call *call)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    char host[NI_MAXHOST] = "";
    if (getpeername(call->session->fd, (void *)&peer, &size) == 0)
        getnameinfo((void *)&peer, size, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    struct holding holding;
    reply_message(call, replicas_greet(replication_of(call), call->args[1], host, &holding),
                  MESSAGE_BYTES(holding));
}

static void run_ack(struct call *call)
{
    struct grant grant;
    reply_message(call, replicas_hear(replication_of(call), call->args[1], &grant),
                  MESSAGE_BYTES(grant));
}

static void run_read(struct call *call)
{
    uint64_t numbers[3] = {0};
    for (size_t i = 1; i < call->n_args; i++) {
        if (!text_to_u64(call->args[i], &numbers[i - 1])) {
            reply_not_an_integer(call);
            return;
        }
    }
    struct buffer bytes = {0};
    bool is_log = call->n_args == 3, is_cut = false;
    enum status status =
        is_log
            ? replicas_read_log(replication_of(call), numbers[0], numbers[1], &bytes, &is_cut)
            : replicas_read_piece(replication_of(call), numbers[0], numbers[1], numbers[2], &bytes);
    if (status == STATUS_OK && is_log) {
        resp_array(&call->reply, 2);
        reply_count(call, is_cut);
    }
    reply_message(call, status, buffer_bytes(&bytes));
    buffer_free(&bytes);
}

#define FEEDS (CMD_SLOW | CMD_NO_MULTI | CMD_FEEDS)

const struct command replication_commands[] = {
    {"REPLICAOF", run_replicaof, 2, 2, CMD_SLOW | CMD_FEEDS, .usage = "host port | NO ONE",
     .summary = "Makes this server a replica of another, or a primary."},
    {"SLAVEOF", run_replicaof, 2, 2, CMD_SLOW | CMD_FEEDS, .usage = "host port | NO ONE",
     .summary = "The same as REPLICAOF."},
    {"ROLE", run_role, 0, 0, CMD_LOOKUP, .summary = "Says whether this is a primary or a replica."},
    {"WAIT", run_wait, 2, 2, .must_wait = lacks_replicas, .usage = "replicas milliseconds",
     .summary = "Waits until that many replicas have this connection's writes."},
    {"FD.FOLLOW", run_follow, 1, 1, CMD_NO_MULTI, .usage = "greeting",
     .summary = "What a replica first sends its primary."},
    {"FD.ACK", run_ack, 1, 1, CMD_NO_MULTI, .usage = "pulse",
     .summary = "Says how far a replica is, and renews the leases."},
    {"FD.LOG", run_read, 2, 2, FEEDS, .usage = "token position",
     .summary = "Gives a replica the next of the log."},
    {"FD.FILE", run_read, 3, 3, FEEDS, .usage = "token number offset",
     .summary = "Gives a replica a piece of a filter file that the log names."},
    {0},
};
