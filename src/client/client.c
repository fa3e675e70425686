/* client.c: connecting, and waiting for one request to leave or one reply to arrive. */
#include "client/client.h"

#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/dial.h"
#include "proto/port.h"
#include "proto/unix_socket.h"

enum { DEFAULT_TIMEOUT_MS = 60000, MAX_LAST_READS = 64 };

/* Error replies are told apart by how they start, since names may follow. */
static const struct {
    const char *start;
    enum status status;
} meanings[] = {
    {"NOAUTH ", STATUS_DENIED},
    {"WRONGPASS ", STATUS_DENIED},
    {"NOPERM ", STATUS_DENIED},
    {"WRONGTYPE ", STATUS_WRONG_KIND},
    {"WRONGKEYS ", STATUS_WRONG_KEYS},
    {"LOST ", STATUS_LOST},
    {"READONLY ", STATUS_READ_ONLY},
    {"OOM ", STATUS_NO_MEMORY},
    {"BUSY ", STATUS_BUSY},
    {"FULL ", STATUS_FULL},
    {"ERR no such filter", STATUS_NOT_FOUND},
    {"ERR item exists", STATUS_EXISTS},
};

enum status client_reply_status(const struct filterd_reply *reply)
{
    if (reply->type != FILTERD_REPLY_ERROR)
        return STATUS_OK;
    char text[STATUS_MESSAGE_BYTES] = "";
    for (size_t i = 0; i < reply->size && i < sizeof text - 1; i++)
        text[i] = (char)(reply->text[i] >= ' ' && reply->text[i] <= '~' ? reply->text[i] : '?');
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (strncmp(text, meanings[i].start, strlen(meanings[i].start)) == 0)
            return fail_with(meanings[i].status, "%s", text);
    return fail_with(STATUS_SERVER, "%s", text);
}

enum status client_check(const struct filterd_client *client, bool must_be_idle)
{
    if (client->death != STATUS_OK)
        return fail_with(client->death, "the connection was lost earlier: %s", client->cause);
    if (must_be_idle && client->n_outstanding > 0)
        return fail_with(STATUS_INVALID, "receive the outstanding replies first");
    return STATUS_OK;
}

enum status client_kill(struct filterd_client *client, enum status status)
{
    client->death = status;
    snprintf(client->cause, sizeof client->cause, "%s", status_message());
    channel_close(&client->channel);
    return status;
}

/* A server that refuses a request or a certificate says why and hangs up, while we may still be
 * sending. Its last words tell more than "broken pipe". */
static enum status explain_hangup(struct channel *channel)
{
    char symptom[STATUS_MESSAGE_BYTES];
    snprintf(symptom, sizeof symptom, "%s", status_message());
    enum status status = STATUS_OK;
    for (int i = 0; i < MAX_LAST_READS && status == STATUS_OK; i++)
        status = channel_read(channel);
    if (status == STATUS_DENIED)
        return status;
    status_describe("%s", symptom);
    const struct filterd_reply *reply;
    while (channel_take(channel, &reply) == STATUS_OK && reply)
        if (client_reply_status(reply) != STATUS_OK)
            status_describe("the server closed the connection after: %s", status_message());
    return STATUS_IO;
}

enum status client_send_queued(struct filterd_client *client)
{
    struct channel *channel = &client->channel;
    uint64_t deadline_ns = clock_monotonic_ns() + client->timeout_ns;
    enum status status = channel_write(channel);
    while (status == STATUS_OK && channel_has_unsent(channel)) {
        /* The server may be waiting for us to read before it reads more. */
        status = dial_wait(channel->fd, POLLIN | POLLOUT, deadline_ns);
        if (status == STATUS_OK)
            status = channel_read(channel);
        if (status == STATUS_OK)
            status = channel_write(channel);
    }
    if (status != STATUS_OK)
        return client_kill(client, status == STATUS_IO ? explain_hangup(channel) : status);
    client->n_outstanding++;
    return STATUS_OK;
}

enum status client_receive(struct filterd_client *client, const struct filterd_reply **out)
{
    enum status status = client_check(client, false);
    if (status != STATUS_OK)
        return status;
    if (client->n_outstanding == 0)
        return fail_with(STATUS_INVALID, "no reply is outstanding");

    struct channel *channel = &client->channel;
    uint64_t deadline_ns = clock_monotonic_ns() + client->timeout_ns;
    status = channel_take(channel, out);
    while (status == STATUS_OK && !*out) {
        status = dial_wait(channel->fd, POLLIN, deadline_ns);
        if (status == STATUS_OK)
            status = channel_read(channel);
        if (status == STATUS_OK)
            status = channel_take(channel, out);
    }
    if (status != STATUS_OK)
        return client_kill(client, status);
    /* A spare reply would be taken for the answer to the next request. */
    if (--client->n_outstanding == 0 && channel->taken_bytes < channel->received.size)
        return client_kill(client, fail_with(STATUS_DAMAGED, "the server sent a reply too many"));
    return STATUS_OK;
}

enum filterd_status filterd_client_send(struct filterd_client *client, size_t n_args,
                                        const char *const *args, const size_t *sizes)
{
    enum status status = n_args == 0 ? fail_with(STATUS_INVALID, "a command needs a name")
                                     : client_check(client, false);
    if (status != STATUS_OK)
        return (enum filterd_status)status;
    struct resp_writer writer = channel_writer(&client->channel);
    resp_array(&writer, n_args);
    for (size_t i = 0; i < n_args; i++)
        channel_queue_argument(&client->channel,
                               (struct bytes){args[i], sizes ? sizes[i] : strlen(args[i])});
    return (enum filterd_status)client_send_queued(client);
}

enum filterd_status filterd_client_receive(struct filterd_client *client,
                                           const struct filterd_reply **reply)
{
    const struct filterd_reply *received = NULL;
    enum status status = client_receive(client, &received);
    if (reply)
        *reply = status == STATUS_OK ? received : NULL;
    return (enum filterd_status)(status == STATUS_OK ? client_reply_status(received) : status);
}

enum filterd_status filterd_client_command(struct filterd_client *client, size_t n_args,
                                           const char *const *args, const size_t *sizes,
                                           const struct filterd_reply **reply)
{
    if (reply)
        *reply = NULL;
    enum filterd_status status = (enum filterd_status)client_check(client, true);
    if (status == FILTERD_OK)
        status = filterd_client_send(client, n_args, args, sizes);
    return status == FILTERD_OK ? filterd_client_receive(client, reply) : status;
}

const struct filterd_reply *filterd_reply_field(const struct filterd_reply *map, const char *name)
{
    for (size_t i = 0; map && map->items && i + 1 < map->size; i += 2) {
        const struct filterd_reply *key = &map->items[i];
        if (key->text && bytes_equal((struct bytes){key->text, key->size}, bytes_of(name)))
            return key + 1;
    }
    return NULL;
}

static enum filterd_status log_in(struct filterd_client *client,
                                  const struct filterd_client_options *options)
{
    enum filterd_status status = FILTERD_OK;
    if (options->password)
        status = filterd_client_command(client, 2, (const char *[]){"AUTH", options->password},
                                        NULL, NULL);
    if (status == FILTERD_OK && options->resp3)
        status = filterd_client_command(client, 2, (const char *[]){"HELLO", "3"}, NULL, NULL);
    /* In TLS 1.3, only a reply shows that the server took our certificate. Any reply will do. */
    if (client->channel.tls && !options->password && !options->resp3) {
        filterd_client_command(client, 1, (const char *[]){"PING"}, NULL, NULL);
        status = (enum filterd_status)client->death;
    }
    return status;
}

enum filterd_status filterd_client_connect(const struct filterd_client_options *options,
                                           struct filterd_client **out)
{
    struct filterd_client_options filled = options ? *options : (struct filterd_client_options){0};
    filled.host = filled.host ? filled.host : "127.0.0.1";
    filled.port = filled.port ? filled.port : PORT_DEFAULT;
    filled.timeout_ms = filled.timeout_ms ? filled.timeout_ms : DEFAULT_TIMEOUT_MS;
    filled.max_reply_bytes = filled.max_reply_bytes ? filled.max_reply_bytes : 512 * MiB;

    struct filterd_client *client = calloc(1, sizeof *client);
    if (!client)
        return (enum filterd_status)fail_no_memory();
    client->timeout_ns = filled.timeout_ms * UINT64_C(1000000);
    client->lends_keys = filled.lend_keys;
    client->split_bytes = filled.split_bytes ? filled.split_bytes : 16 * MiB;

    enum filterd_status status = (enum filterd_status)channel_open(&client->channel, &filled);
    if (status == FILTERD_OK)
        status = log_in(client, &filled);
    if (status == FILTERD_OK) {
        *out = client;
        return FILTERD_OK;
    }
    filterd_client_close(client);
    struct short_text host = text_quote(bytes_of(filled.host));
    if (unix_socket_is_path(filled.host))
        status_describe("%s: %s", host.text, status_message());
    else
        status_describe("%s port %u: %s", host.text, filled.port, status_message());
    return status;
}

void filterd_client_close(struct filterd_client *client)
{
    if (!client)
        return;
    channel_close(&client->channel);
    tdestroy(client->assumptions, free);
    free(client);
}
