/* read_ahead.h: threads that keep the disk busy, for one that reads a file in order while nobody
 * writes it. The kernel's own read-ahead stops while the reader is busy, and costs it much time. */
#pragma once

#include "base/bytes.h"

struct read_ahead;

/* Borrows `fd`. The first `direct_bytes` are read past the page cache where that is possible.
 * NULL, which the other two accept, if the file is small or there is no memory. */
struct read_ahead *read_ahead_start(int fd, const char *path, uint64_t size_bytes,
                                    uint64_t direct_bytes);
void read_ahead_stop(struct read_ahead *ahead);

/* Returns how many of the bytes it had. The caller reads the rest, and so meets any error. */
size_t read_ahead_copy(struct read_ahead *ahead, uint64_t offset, char *to, size_t size);
