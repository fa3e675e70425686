/* discard.h: a loopback server that reads each request and throws it away: the TCP ceiling. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

struct discard;

/* Serves the first `n_connections`, answering every request with a string of `reply_bytes`.
 * Whatever the status, call discard_stop(), after closing the connections. */
enum status discard_start(size_t n_connections, size_t reply_bytes, uint16_t *port,
                          struct discard **out);
void discard_stop(struct discard *discard);
