/* channel.h: requests out and replies in, on one socket, never blocking. The public client waits on
 * one channel; the load generator waits on many. After a failure, only close it. */
#pragma once

#include "client/lender.h"
#include "client/tls.h"
#include "proto/reply.h"
#include "proto/writer.h"

struct channel {
    int fd;
    struct client_tls *tls;

    struct buffer spans;  /* of struct span: what is still to be sent, in order */
    struct buffer copied; /* the bytes of the spans that are not borrowed */
    size_t copied_sent_bytes, copied_listed_bytes;
    bool may_lend; /* set it while queueing bytes that will stay as they are until their reply */
    struct lender lender;

    struct buffer received;
    size_t taken_bytes;
    struct reply_parser parser;
};

/* Blocks until connected. Every default in `options` must have been filled in. Whatever the
 * status, call channel_close(). */
enum status channel_open(struct channel *channel, const struct filterd_client_options *options);
void channel_close(struct channel *channel);

/* ---- Out. Lack of memory shows at the next channel_write(). ---- */

/* What this writes is queued, as a copy. */
static inline struct resp_writer channel_writer(struct channel *channel)
{
    return (struct resp_writer){&channel->copied, RESP2};
}

/* Both borrow large runs of bytes until they are sent. */
void channel_queue_encoded(struct channel *channel, struct bytes encoded);
void channel_queue_argument(struct channel *channel, struct bytes argument);

enum status channel_write(struct channel *channel); /* as much as the socket takes */
bool channel_has_unsent(const struct channel *channel);

/* ---- In ---- */

/* Reads once, if anything has arrived. This ends the life of replies taken before. */
enum status channel_read(struct channel *channel);

/* *out is the next reply, which lasts until the next read or take, or NULL if none is whole. */
enum status channel_take(struct channel *channel, const struct filterd_reply **out);
