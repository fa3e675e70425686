/* connection.c: greeting, logging in and leaving. */
#include "replication/report.h"
#include "server/commands/call.h"

static void run_echo(struct call *call)
{
    resp_bulk(&call->reply, call->args[1]);
}

static void run_ping(struct call *call)
{
    if (call->session->hello.is_subscribed && call->reply.version == RESP2) {
        resp_array(&call->reply, 2);
        reply_text(call, "pong");
        resp_bulk(&call->reply, call->n_args == 1 ? bytes_of("") : call->args[1]);
    } else if (call->n_args == 1) {
        resp_simple(&call->reply, "PONG");
    } else {
        run_echo(call);
    }
}

static void run_quit(struct call *call)
{
    call->session->wants_close = true;
    resp_simple(&call->reply, "OK");
}

static void run_reset(struct call *call)
{
    session_reset(call->session);
    resp_simple(&call->reply, "RESET");
}

static void run_select(struct call *call)
{
    int64_t index;
    if (!text_to_i64(call->args[1], &index))
        reply_not_an_integer(call);
    else if (index != 0)
        resp_error(&call->reply, "ERR DB index is out of range: there is only database 0");
    else
        resp_simple(&call->reply, "OK");
}

/* On failure this has replied. */
static bool log_in(struct call *call, struct bytes user, struct bytes password)
{
    if (session_log_in(call->session, user, password))
        return true;
    resp_error(&call->reply, "WRONGPASS invalid username-password pair or user is disabled.");
    return false;
}

static void run_auth(struct call *call)
{
    bool has_user = call->n_args == 3;
    if (!has_user && !service_has_password(call->session->service))
        resp_error(&call->reply, "ERR AUTH <password> called without any password configured for "
                                 "the default user. Are you sure your configuration is correct?");
    else if (log_in(call, has_user ? call->args[1] : bytes_of("default"), call->args[1 + has_user]))
        resp_simple(&call->reply, "OK");
}

struct greeting {
    int64_t protocol;
    const struct bytes *login, *name; /* NULL if not given; `login` is a user and a password */
};

/* On failure this has replied. */
static bool parse_hello(struct call *call, struct greeting *out)
{
    if (call->n_args > 1 && !text_to_i64(call->args[1], &out->protocol)) {
        resp_error(&call->reply, "ERR Protocol version is not an integer or out of range");
        return false;
    }
    if (out->protocol != RESP2 && out->protocol != RESP3) {
        resp_error(&call->reply, "NOPROTO unsupported protocol version");
        return false;
    }
    for (size_t i = 2; i < call->n_args;) {
        if (bytes_is_word(call->args[i], "AUTH") && i + 2 < call->n_args) {
            out->login = &call->args[i + 1];
            i += 3;
        } else if (bytes_is_word(call->args[i], "SETNAME") && i + 1 < call->n_args) {
            out->name = &call->args[i + 1];
            i += 2;
        } else {
            resp_error(&call->reply, "ERR Syntax error in HELLO option %s",
                       text_quote(call->args[i]).text);
            return false;
        }
    }
    return true;
}

static void reply_greeting(struct call *call)
{
    struct replication_report node;
    replication_report(server_replication(call->session->server), &node);
    resp_map(&call->reply, 7);
    reply_field(call, "server", "redis");
    reply_field(call, "version", COMPATIBLE_REDIS_VERSION);
    reply_text(call, "proto");
    resp_integer(&call->reply, call->session->protocol);
    reply_text(call, "id");
    reply_count(call, call->session->id);
    reply_field(call, "mode", "standalone");
    reply_field(call, "role", node.is_replica ? "replica" : "master");
    reply_text(call, "modules");
    describe_modules(call);
}

static void run_hello(struct call *call)
{
    struct session *session = call->session;
    struct greeting greeting = {.protocol = session->protocol};
    if (!parse_hello(call, &greeting) ||
        (greeting.login && !log_in(call, greeting.login[0], greeting.login[1])))
        return;
    if (session->role == ROLE_NONE) {
        resp_error(&call->reply, "NOAUTH HELLO must be called with the client already "
                                 "authenticated, or as HELLO <proto> AUTH default <password>");
        return;
    }
    enum status status =
        greeting.name ? session_set_label(session, LABEL_NAME, *greeting.name) : STATUS_OK;
    if (status != STATUS_OK) {
        reply_failure(call, status);
        return;
    }
    session_set_protocol(session, (enum resp_version)greeting.protocol);
    call->reply.version = session->protocol;
    reply_greeting(call);
}

const struct command connection_commands[] = {
    {"PING", run_ping, 0, 1, CMD_LOOKUP, .usage = "[message]",
     .summary = "Gives PONG, or the message."},
    {"ECHO", run_echo, 1, 1, CMD_LOOKUP, .usage = "message", .summary = "Gives the message."},
    {"QUIT", run_quit, 0, ARGS_ANY, CMD_BEFORE_AUTH | CMD_UNQUEUED,
     .summary = "Closes the connection."},
    {"RESET", run_reset, 0, 0, CMD_BEFORE_AUTH | CMD_UNQUEUED,
     .summary = "Makes the connection as it was when it opened."},
    {"SELECT", run_select, 1, 1, CMD_LOOKUP, .usage = "0", .summary = "Selects the one database."},
    {"AUTH", run_auth, 1, 2, CMD_BEFORE_AUTH | CMD_NO_MULTI | CMD_LOGS_IN,
     .usage = "[default] password", .summary = "Logs in with the admin or the lookup password."},
    {"HELLO", run_hello, 0, ARGS_ANY, CMD_BEFORE_AUTH | CMD_NO_MULTI | CMD_LOGS_IN,
     .usage = "[2|3 [AUTH default password] [SETNAME name]]",
     .summary = "Chooses the protocol, and describes the server."},
    {0},
};
