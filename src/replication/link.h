/* link.h: a connection to another node, which breaks when the turn ends. One thread uses it. */
#pragma once

#include "replication/node.h"

struct link {
    struct replication *self;
    uint64_t turn;
    struct address address;
    uint64_t token; /* the other node's */
    struct filterd_client *client;
    int *place; /* in self->links */
};

/* Start with the first four fields set. Call link_close() whatever follows. */
enum status link_open(struct link *link, uint32_t timeout_ms);
void link_close(struct link *link);

static inline struct link link_beside(const struct link *link)
{
    return (struct link){link->self, link->turn, link->address, .token = link->token};
}

/* Sends a message and takes one of `size` bytes. STATUS_BUSY if it is to be tried again. */
enum status link_call(struct link *link, const char *command, struct bytes message, void *reply,
                      size_t size);

/* The reply to the first is taken by the second, which appends it. */
enum status link_ask_for_log(struct link *link, uint64_t position);
enum status link_take_log(struct link *link, struct buffer *out, bool *is_cut);

applier_fetch_fn link_fetch_filter; /* its context is a link, beside which it opens another */
