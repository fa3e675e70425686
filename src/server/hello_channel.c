/* hello_channel.c: a ring of messages. */
#include "server/hello_channel.h"

void hello_set_subscribed(struct hello_channel *channel, struct hello_cursor *cursor, bool wanted)
{
    if (cursor->is_subscribed == wanted)
        return;
    pthread_mutex_lock(&channel->lock);
    channel->n_subscribers = wanted ? channel->n_subscribers + 1 : channel->n_subscribers - 1;
    cursor->is_subscribed = wanted;
    cursor->n_seen = channel->n_published;
    pthread_mutex_unlock(&channel->lock);
}

uint64_t hello_publish(struct hello_channel *channel, struct bytes message)
{
    pthread_mutex_lock(&channel->lock);
    struct hello_message *kept = &channel->messages[channel->n_published++ % HELLO_KEPT_MESSAGES];
    kept->size = message.size;
    memcpy(kept->data, message.data, message.size);
    uint64_t n_subscribers = channel->n_subscribers;
    pthread_mutex_unlock(&channel->lock);
    return n_subscribers;
}

void hello_deliver(struct hello_channel *channel, struct hello_cursor *cursor,
                   struct resp_writer *writer)
{
    pthread_mutex_lock(&channel->lock);
    uint64_t n_unseen = min_u64(channel->n_published - cursor->n_seen, HELLO_KEPT_MESSAGES);
    cursor->n_seen = channel->n_published;
    for (uint64_t i = cursor->n_seen - n_unseen; i < cursor->n_seen; i++) {
        const struct hello_message *kept = &channel->messages[i % HELLO_KEPT_MESSAGES];
        resp_push(writer, 3);
        resp_bulk(writer, bytes_of("message"));
        resp_bulk(writer, bytes_of(HELLO_CHANNEL_NAME));
        resp_bulk(writer, (struct bytes){kept->data, kept->size});
    }
    pthread_mutex_unlock(&channel->lock);
}
