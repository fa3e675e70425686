/* pubsub.c: as much of pub/sub as Sentinel needs. A hello can send every Sentinel to another
 * primary, so these take the admin password. */
#include "server/commands/call.h"

/* If not, this has replied. */
static bool names_the_channel(struct call *call)
{
    if (call->n_args == 1 || bytes_equal(call->args[1], bytes_of(HELLO_CHANNEL_NAME)))
        return true;
    resp_error(&call->reply, "ERR the only channel is " HELLO_CHANNEL_NAME);
    return false;
}

static void run_subscription(struct call *call)
{
    struct session *session = call->session;
    bool subscribes = call->command->variant;
    if (!names_the_channel(call))
        return;
    resp_push(&call->reply, 3);
    reply_text(call, command_lower_name(call->command).text);
    if (call->n_args > 1 || session->hello.is_subscribed)
        reply_text(call, HELLO_CHANNEL_NAME);
    else
        resp_null(&call->reply);
    reply_count(call, subscribes);
    hello_set_subscribed(service_hello_channel(session->service), &session->hello, subscribes);
}

static void run_publish(struct call *call)
{
    if (!names_the_channel(call))
        return;
    if (call->args[2].size > HELLO_MAX_BYTES) {
        resp_error(&call->reply, "ERR a message may have at most %d bytes", HELLO_MAX_BYTES);
        return;
    }
    reply_count(call, hello_publish(service_hello_channel(call->session->service), call->args[2]));
    server_note_hello(call->session->server);
}

const struct command pubsub_commands[] = {
    {"SUBSCRIBE", run_subscription, 1, 1, .variant = true, .usage = HELLO_CHANNEL_NAME,
     .summary = "Listens on Sentinel's channel."},
    {"UNSUBSCRIBE", run_subscription, 0, 1, .variant = false, .usage = "[" HELLO_CHANNEL_NAME "]",
     .summary = "Stops listening on Sentinel's channel."},
    {"PUBLISH", run_publish, 2, 2, .usage = HELLO_CHANNEL_NAME " message",
     .summary = "Sends a message to this daemon's subscribers."},
    {0},
};
