/* client.h: the inside of a filterd_client, for its own files and for the load generator. */
#pragma once

#include "client/assumptions.h"
#include "client/channel.h"

struct filterd_client {
    struct channel channel;
    uint64_t timeout_ns;
    size_t split_bytes;
    bool lends_keys;
    struct assumptions assumptions;
    uint64_t n_outstanding; /* requests whose replies have not been taken */
    enum status death;      /* STATUS_OK while the connection lives */
    char cause[256];        /* of its death */
};

/* Fails if the connection is dead, or if `must_be_idle` and replies are outstanding. */
enum status client_check(const struct filterd_client *client, bool must_be_idle);

/* Closes the connection for good, because of the failure just described. Returns `status`. */
enum status client_kill(struct filterd_client *client, enum status status);

/* Sends the one request that is queued on the channel. */
enum status client_send_queued(struct filterd_client *client);

/* As filterd_client_receive(), but an error reply is a reply like any other. */
enum status client_receive(struct filterd_client *client, const struct filterd_reply **out);

/* Queues the two arguments that state the format of the keys that follow. */
void client_queue_key_format(struct channel *channel, const char *key_format);

/* Queues the <keys> of an FD.* command, which are client_keys_n_args() arguments. */
void client_queue_keys(struct channel *channel, const struct filterd_keys *keys);

static inline size_t client_keys_n_args(const struct filterd_keys *keys)
{
    return keys->form == FILTERD_KEYS_DIGESTS ? 2 : 3;
}
