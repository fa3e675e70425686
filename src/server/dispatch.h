/* dispatch.h: runs a connection's complete request: batched, on the loop, or on a worker. */
#pragma once

#include "server/connection.h"

/* False if the request is not done with: it either waits, to be dispatched again,
 * or has set work.command and needs dispatch_start_work(). */
bool dispatch_request(struct connection *connection);

/* A request may be left in the loop's pool, which borrows its bytes. While the pool is not empty,
 * the next request must be offered to it, and come after dispatch_run_pool() if it does not join.
 */
bool dispatch_join_pool(struct request_pool *pool, const struct request *request,
                        enum request_state state);
void dispatch_run_pool(struct connection *connection);

/* The connection's input must stay where it is. When the worker ends, the request is used up, and
 * so are any adds that were pooled with it. */
void dispatch_start_work(struct connection *connection);
void dispatch_end_work(struct task *task); /* back on the loop */
