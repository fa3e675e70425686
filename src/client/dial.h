/* dial.h: opening a connection, and waiting on it until a deadline. */
#pragma once

#include <stdint.h>

#include "base/status.h"

/* Tries each address of `host`, or the Unix socket of that path. *fd is non-blocking. Deadlines are
 * of clock_monotonic_ns(). */
enum status dial_connect(const char *host, uint16_t port, uint64_t deadline_ns, int *fd);

/* Waits for poll() events, or fails with STATUS_TIMEOUT. */
enum status dial_wait(int fd, short events, uint64_t deadline_ns);
