/* client.c: CLIENT, which names, lists and closes connections. */
#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "proto/unix_socket.h"
#include "server/commands/call.h"

enum socket_end { END_REMOTE, END_LOCAL };

/* "path:0" for both ends, as in Redis, and as one word. */
static struct short_text path_of(const struct session *session)
{
    struct short_text text;
    struct sockaddr_un address = {0};
    getsockname(session->fd, (void *)&address, &(socklen_t){sizeof address});
    snprintf(text.text, sizeof text.text, "%s:0", address.sun_path);
    for (char *at = text.text; *at; at++)
        if (!isgraph((unsigned char)*at))
            *at = '?';
    return text;
}

/* "host:port" or "[host]:port"; empty if the peer has gone. */
static struct short_text address_of(const struct session *session, enum socket_end end)
{
    if (unix_socket_is(session->fd))
        return path_of(session);
    struct short_text text = {""};
    struct sockaddr_storage storage = {0};
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    char host[INET6_ADDRSTRLEN + 32], port[8];
    int failed = end == END_LOCAL ? getsockname(session->fd, address, &size)
                                  : getpeername(session->fd, address, &size);
    if (!failed && getnameinfo(address, size, host, sizeof host, port, sizeof port,
                               NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        snprintf(text.text, sizeof text.text, storage.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
                 host, port);
    return text;
}

static uint64_t age_s(const struct session *session)
{
    return (clock_monotonic_ns() - session->opened_ns) / 1000000000;
}

static const char *label_of(const struct session *session, enum session_label label)
{
    return session->labels[label] ? session->labels[label] : "";
}

static const char *type_of(const struct session *session)
{
    return session->hello.is_subscribed ? "pubsub" : "normal";
}

static void describe_session(struct buffer *out, const struct session *session)
{
    const char *flags[2][2] = {{"N", "P"}, {"U", "PU"}};
    buffer_printf(out,
                  "id=%" PRIu64 " addr=%s laddr=%s fd=%d name=%s age=%" PRIu64
                  " flags=%s db=0 user=default resp=%d lib-name=%s lib-ver=%s\n",
                  session->id, address_of(session, END_REMOTE).text,
                  address_of(session, END_LOCAL).text, session->fd, label_of(session, LABEL_NAME),
                  age_s(session), flags[unix_socket_is(session->fd)][session->hello.is_subscribed],
                  (int)session->protocol, label_of(session, LABEL_LIBRARY),
                  label_of(session, LABEL_LIBRARY_VERSION));
}

/* The sessions that LIST or KILL is about. Zeros and NULLs let all pass. */
struct selection {
    const struct bytes *ids;
    size_t n_ids;
    const struct bytes *addresses[2]; /* by enum socket_end */
    const struct bytes *type;
    uint64_t min_age_s;
    const struct session *skipped;
    bool none; /* it asks for a user that we never have */

    struct session *caller;
    struct buffer lines;
    uint64_t n_killed;
};

static bool is_selected(const struct selection *selection, const struct session *session)
{
    for (enum socket_end end = END_REMOTE; end <= END_LOCAL; end++) {
        const struct bytes *wanted = selection->addresses[end];
        if (wanted && !bytes_equal(*wanted, bytes_of(address_of(session, end).text)))
            return false;
    }
    if (selection->type && !bytes_is_word(*selection->type, type_of(session)))
        return false;
    bool has_id = selection->n_ids == 0;
    for (size_t i = 0; i < selection->n_ids && !has_id; i++) {
        uint64_t id;
        has_id = text_to_u64(selection->ids[i], &id) && id == session->id;
    }
    return has_id && !selection->none && session != selection->skipped &&
           age_s(session) >= selection->min_age_s;
}

/* Takes one option and its value. */
static bool select_by(struct selection *selection, const struct bytes *option)
{
    const struct bytes *value = option + 1;
    uint64_t id;
    if (bytes_is_word(*option, "ID") && text_to_u64(*value, &id)) {
        selection->ids = value;
        selection->n_ids = 1;
    } else if (bytes_is_word(*option, "ADDR")) {
        selection->addresses[END_REMOTE] = value;
    } else if (bytes_is_word(*option, "LADDR")) {
        selection->addresses[END_LOCAL] = value;
    } else if (bytes_is_word(*option, "TYPE")) {
        selection->type = value;
    } else if (bytes_is_word(*option, "USER")) {
        selection->none |= !bytes_is_word(*value, "default");
    } else if (bytes_is_word(*option, "SKIPME")) {
        selection->skipped = bytes_is_word(*value, "yes") ? selection->caller : NULL;
        return selection->skipped || bytes_is_word(*value, "no");
    } else {
        return bytes_is_word(*option, "MAXAGE") && text_to_u64(*value, &selection->min_age_s);
    }
    return true;
}

/* On failure this has replied. */
static bool parse_selection(struct call *call, struct selection *selection)
{
    for (size_t i = 2; i < call->n_args; i += 2) {
        if (i + 1 == call->n_args || !select_by(selection, &call->args[i])) {
            reply_syntax_error(call);
            return false;
        }
    }
    return true;
}

static void list_if_selected(void *context, const struct session *session)
{
    struct selection *selection = context;
    if (is_selected(selection, session))
        describe_session(&selection->lines, session);
}

static void run_list(struct call *call)
{
    struct selection selection = {.caller = call->session, .lines = call_buffer(call)};
    if (call->n_args > 4 && bytes_is_word(call->args[2], "ID")) {
        selection.ids = call->args + 3;
        selection.n_ids = call->n_args - 3;
    } else if (!parse_selection(call, &selection)) {
        return;
    }
    service_each_session(call->session->service, list_if_selected, &selection);
    reply_report(call, &selection.lines);
}

static void kill_if_selected(void *context, const struct session *session)
{
    struct selection *selection = context;
    if (!is_selected(selection, session))
        return;
    if (session == selection->caller)
        selection->caller->wants_close = true;
    else
        shutdown(session->fd, SHUT_RDWR); /* its own loop sees the end, and closes it */
    selection->n_killed++;
}

static void run_kill(struct call *call)
{
    struct selection selection = {.caller = call->session};
    bool by_address_alone = call->n_args == 3;
    if (by_address_alone) {
        selection.addresses[END_REMOTE] = &call->args[2];
    } else {
        selection.skipped = call->session;
        if (!parse_selection(call, &selection))
            return;
    }
    service_each_session(call->session->service, kill_if_selected, &selection);
    if (!by_address_alone)
        reply_count(call, selection.n_killed);
    else if (selection.n_killed > 0)
        resp_simple(&call->reply, "OK");
    else
        resp_error(&call->reply, "ERR No such client");
}

static void run_info(struct call *call)
{
    struct buffer line = call_buffer(call);
    describe_session(&line, call->session);
    reply_report(call, &line);
}

static void run_id(struct call *call)
{
    reply_count(call, call->session->id);
}

static void run_getname(struct call *call)
{
    const char *name = call->session->labels[LABEL_NAME];
    if (name)
        reply_text(call, name);
    else
        resp_null(&call->reply);
}

static void run_setname(struct call *call)
{
    reply_ok_or_failure(call, session_set_label(call->session, LABEL_NAME, call->args[2]));
}

static void run_setinfo(struct call *call)
{
    bool is_name = bytes_is_word(call->args[2], "LIB-NAME");
    enum session_label label = is_name ? LABEL_LIBRARY : LABEL_LIBRARY_VERSION;
    if (is_name || bytes_is_word(call->args[2], "LIB-VER"))
        reply_ok_or_failure(call, session_set_label(call->session, label, call->args[3]));
    else
        resp_error(&call->reply, "ERR Unrecognized option %s", text_quote(call->args[2]).text);
}

static void run_idle_switch(struct call *call)
{
    if (bytes_is_word(call->args[2], "ON") || bytes_is_word(call->args[2], "OFF"))
        resp_simple(&call->reply, "OK");
    else
        reply_syntax_error(call);
}

/* Each session is checked against each id, with the list of sessions locked. */
enum { LIST_MAX_ARGS = 1024 };

static const struct command subcommands[] = {
    {"CLIENT|ID", run_id, 1, 1, CMD_LOOKUP, .summary = "Gives this connection's number."},
    {"CLIENT|GETNAME", run_getname, 1, 1, CMD_LOOKUP, .summary = "Gives this connection's name."},
    {"CLIENT|SETNAME", run_setname, 2, 2, CMD_LOOKUP, .usage = "name",
     .summary = "Names this connection."},
    {"CLIENT|SETINFO", run_setinfo, 3, 3, CMD_LOOKUP, .usage = "LIB-NAME|LIB-VER text",
     .summary = "Records which library this connection uses."},
    {"CLIENT|NO-EVICT", run_idle_switch, 2, 2, CMD_LOOKUP, .usage = "ON|OFF",
     .summary = "Changes nothing: the limits on buffers hold for every connection."},
    {"CLIENT|NO-TOUCH", run_idle_switch, 2, 2, CMD_LOOKUP, .usage = "ON|OFF",
     .summary = "Changes nothing: no time of last use is kept."},
    {"CLIENT|INFO", run_info, 1, 1, CMD_LOOKUP, .summary = "Describes this connection."},
    {"CLIENT|LIST", run_list, 1, LIST_MAX_ARGS, CMD_SLOW, .usage = "[TYPE type] [ID id ...]",
     .summary = "Describes the open connections."},
    {"CLIENT|KILL", run_kill, 2, ARGS_ANY, CMD_SLOW,
     .usage =
         "[ID id] [TYPE type] [ADDR host:port] [LADDR host:port] [MAXAGE seconds] [SKIPME yes|no]",
     .summary = "Closes connections."},
    HELP_ROW("CLIENT"),
    {0},
};

const struct command client_commands[] = {
    {"CLIENT", NULL, 1, ARGS_ANY, .summary = "Manages connections.", .subcommands = subcommands},
    {0},
};
