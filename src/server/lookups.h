/* lookups.h: lookups that go to the loop's batcher in place of their command's handler. */
#pragma once

#include "server/connection.h"

/* For an admitted call. False leaves it to the handler, which knows how to report what is wrong. */
bool lookups_batch(struct connection *connection, const struct call *call);

/* The same in steps, for single lookups that are pooled. Nothing else may run between them. */
bool lookups_start_pool(struct loop *loop, const struct call *call);
bool lookups_may_join_pool(struct request_pool *pool, const struct bytes *key);
void lookups_run_pool(struct connection *connection);

/* For a request that lacks only the bytes of its last argument. True if those are packed keys
 * that can be looked up as they come; the request's parsed bytes are then used up. */
bool lookups_start_stream(struct connection *connection);

/* Takes whole keys, and at last the line end. Returns the bytes used. */
size_t lookups_feed_stream(struct connection *connection, struct bytes data);

/* For keys that were written to batcher_room(). */
void lookups_commit_keys(struct connection *connection, size_t n_keys);

void lookups_deliver(struct ticket ticket, struct answers answers);
void lookups_forget_recent(struct loop *loop);

/* Call before reading more of a stream, if there is one, and quick_end() after. On false the
 * connection is paused until its filter is free. */
bool lookups_enter_stream(struct connection *connection, struct access *access);
void lookups_sweep_stream(struct connection *connection);
