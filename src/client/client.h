/* client.h: the inside of a filterd_client, for its own files and for the load generator. */
#pragma once

#include "client/channel.h"

struct filterd_client {
    struct channel channel;
    uint64_t timeout_ns;
    size_t split_bytes;
    bool lends_keys;
    void *assumptions; /* a tsearch() tree: a name and its assumed key format, as two C strings */
    uint64_t n_outstanding; /* requests whose replies have not been taken */
    enum status death;      /* STATUS_OK while the connection lives */
    char cause[256];        /* of its death */
};

/* STATUS_OK unless `reply` is an error, whose text becomes the message, made safe to print. */
enum status client_reply_status(const struct filterd_reply *reply);

/* Fails if the connection is dead, or if `must_be_idle` and replies are outstanding. */
enum status client_check(const struct filterd_client *client, bool must_be_idle);

/* Closes the connection for good, because of the failure just described. Returns `status`. */
enum status client_kill(struct filterd_client *client, enum status status);

/* Sends the one request that is queued on the channel. */
enum status client_send_queued(struct filterd_client *client);

/* As filterd_client_receive(), but an error reply is a reply like any other. */
enum status client_receive(struct filterd_client *client, const struct filterd_reply **out);
