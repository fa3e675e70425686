/* replies.h: a connection's replies, in request order, whenever each becomes ready.
 *
 * Every reply is written to one buffer when its request is read. One that is not ready, for want
 * of answers or of an fsync, has a slot, and nothing from the first slot on is sent. */
#pragma once

#include "engine/lookup/batcher.h"
#include "proto/writer.h"
#include "server/command.h"

struct replies {
    struct replication *replication;
    const struct standing *standing;
    uint32_t tenure; /* as it was before the present requests were read, or taken up again */

    struct buffer out;   /* commands append here */
    size_t sent_bytes;   /* at the front of `out` */
    uint64_t out_offset; /* of out.data[0], among all this connection's replies */

    struct buffer slots;   /* struct reply_slot[] */
    size_t n_held;         /* replies in the slots that are not released */
    size_t n_released;     /* at the front of `slots` */
    uint64_t first_number; /* of slots[0], among all this connection's slots */

    struct buffer groups; /* the slots' group offsets, in order: the requests' bytes do not stay */
    uint64_t groups_offset; /* of groups.data[0], among all that were ever there */
};

void replies_init(struct replies *replies, struct budget *budget, struct replication *replication);
void replies_free(struct replies *replies);

static inline bool replies_failed(const struct replies *replies)
{
    return replies->out.failed || replies->slots.failed;
}

/* Holds back the replies from out.data[start] on, all or none, until the log reaches
 * `log_position`. Each becomes an error if the log fails, or if the
 * node's standing does not bear it out. */
void replies_hold(struct replies *replies, size_t start, size_t n_replies, uint64_t log_position,
                  enum reliance reliance);

/* A lookup with BATCHED_BOOLEAN is a pool of requests, one for each key. They share a slot. */
static inline size_t replies_count(enum batched_reply shape, size_t n_keys)
{
    return shape == BATCHED_BOOLEAN ? n_keys : 1;
}

/* A lookup's reply is started, grown as its keys arrive, and then ended or cancelled; nothing else
 * may be appended meanwhile. False means no room. `number` is the request of its tickets. */
bool replies_start_lookup(struct replies *replies, enum batched_reply shape,
                          enum resp_version version, const struct lookup *lookup,
                          struct groups groups, uint64_t *number);
bool replies_grow_lookup(struct replies *replies, size_t n_keys_so_far);
void replies_end_lookup(struct replies *replies);
void replies_cancel_lookup(struct replies *replies);

/* Answers for a cancelled lookup, or after replies_free(), are ignored. */
void replies_deliver(struct replies *replies, struct ticket ticket, struct answers answers);

/* Frees the slots that are ready. True if the first that is left waits for the log, or replicas. */
bool replies_release(struct replies *replies, struct engine *engine);
size_t replies_n_slots(const struct replies *replies);

static inline size_t replies_unsent_bytes(const struct replies *replies)
{
    return replies->out.size - replies->sent_bytes;
}

struct bytes replies_sendable(const struct replies *replies);
void replies_mark_sent(struct replies *replies, size_t size);
