/* hello_channel.h: the one pub/sub channel, on which Sentinels find each other.
 *
 * It keeps the latest messages, and each subscriber only its place among them. So one that does not
 * read costs nothing, and misses what was overwritten: Sentinels repeat themselves every 2 s.
 * Any thread may call, on a cursor that no other is using. */
#pragma once

#include <pthread.h>

#include "proto/writer.h"

#define HELLO_CHANNEL_NAME "__sentinel__:hello"

enum { HELLO_MAX_BYTES = 1024, HELLO_KEPT_MESSAGES = 64 };

struct hello_channel {
    pthread_mutex_t lock; /* a leaf */
    uint64_t n_published, n_subscribers;
    struct hello_message {
        size_t size;
        char data[HELLO_MAX_BYTES];
    } messages[HELLO_KEPT_MESSAGES];
};

struct hello_cursor {
    _Atomic bool is_subscribed; /* any thread may read it */
    uint64_t n_seen;
};

/* Nothing happens if the cursor is already as wanted. */
void hello_set_subscribed(struct hello_channel *channel, struct hello_cursor *cursor, bool wanted);

/* At most HELLO_MAX_BYTES. Returns the number of subscribers, whose loops the caller must wake. */
uint64_t hello_publish(struct hello_channel *channel, struct bytes message);

/* Appends the messages that a subscriber has not seen. */
void hello_deliver(struct hello_channel *channel, struct hello_cursor *cursor,
                   struct resp_writer *writer);
